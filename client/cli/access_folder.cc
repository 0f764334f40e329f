#include "client/cli/access_folder.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <sstream>

#include "client/cli/text_files.h"
#include "common/sha256.h"
#include "common/status_macros.h"

namespace gpuyard::cli {
namespace {

// A connection file holds the certificate itself, so no host name need be in it.
constexpr char kServerName[] = "gpuyard";
constexpr char kAuthorityFile[] = "ca.crt";
constexpr int kCertificateDays = 3650;

template <typename T>
using SslOwner = std::unique_ptr<T, void (*)(T*)>;

absl::StatusOr<std::string> RandomHex(size_t count) {
  std::string bytes(count, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(count)) != 1) {
    return absl::InternalError("the system gives no random bytes");
  }
  return absl::BytesToHexString(bytes);
}

struct Identity {
  std::string key;
  std::string certificate;
};

absl::StatusOr<Identity> MakeIdentity() {
  const SslOwner<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const SslOwner<X509> owner(X509_new(), X509_free);
  X509* const made = owner.get();
  const SslOwner<X509_EXTENSION> names(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name,
                          absl::StrCat("DNS:", kServerName).c_str()),
      X509_EXTENSION_free);
  const SslOwner<BIO> key_text(BIO_new(BIO_s_mem()), BIO_free_all);
  const SslOwner<BIO> text(BIO_new(BIO_s_mem()), BIO_free_all);
  // It counts from yesterday, for clients whose clocks are behind.
  const bool done =
      key != nullptr && X509_set_version(made, X509_VERSION_3) &&
      ASN1_INTEGER_set_int64(X509_get_serialNumber(made), time(nullptr)) &&
      X509_time_adj_ex(X509_getm_notBefore(made), -1, 0, nullptr) &&
      X509_time_adj_ex(X509_getm_notAfter(made), kCertificateDays, 0, nullptr) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kServerName), -1, -1, 0) &&
      X509_set_issuer_name(made, X509_get_subject_name(made)) &&
      X509_add_ext(made, names.get(), -1) && X509_set_pubkey(made, key.get()) &&
      X509_sign(made, key.get(), EVP_sha256()) && PEM_write_bio_X509(text.get(), made) &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  if (!done) return absl::InternalError("OpenSSL could not make a certificate");
  const auto contents = [](const SslOwner<BIO>& from) {
    char* data = nullptr;
    const size_t size = BIO_get_mem_data(from.get(), &data);
    return std::string(data, size);
  };
  return Identity{contents(key_text), contents(text)};
}

}  // namespace

absl::StatusOr<AccessFolder> AccessFolder::Open(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path parent =
      (path.has_filename() ? path : path.parent_path()).parent_path();
  if (!parent.empty()) std::filesystem::create_directories(parent, error);
  if (!error && mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  AccessFolder folder;
  folder.path_ = path;
  folder.lock_ = UniqueFd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.lock_.valid()) {
    return absl::ErrnoToStatus(
        error ? error.value() : errno,
        absl::StrCat("cannot open ", path.string(), "; run this as root or the server's user"));
  }
  flock(folder.lock_.get(), LOCK_EX);  // Some network file systems lock no folder.
  return folder;
}

absl::Status AccessFolder::Write(const char* name, std::string_view text) const {
  struct stat folder{};
  fstat(lock_.get(), &folder);
  return WriteFolderOwnersFile(path_ / name, text, folder);
}

absl::StatusOr<UsersFile> AccessFolder::Users() const {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path_ / kUsersFile));
  return ParseUsersFile(text);
}

absl::StatusOr<Json> AccessFolder::DescribeCertificate() const {
  ASSIGN_OR_RETURN(std::string pem, ReadTextFile(path_ / kCertificateFile));
  if (pem.empty()) {
    ASSIGN_OR_RETURN(const Identity made, MakeIdentity());
    // A new key must not inherit the rights of a stray one.
    unlink((path_ / kKeyFile).c_str());
    RETURN_IF_ERROR(Write(kKeyFile, made.key));
    RETURN_IF_ERROR(Write(kCertificateFile, pem = made.certificate));
  }
  const SslOwner<BIO> text(BIO_new_mem_buf(pem.c_str(), -1), BIO_free_all);
  const SslOwner<X509> certificate(PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr),
                                   X509_free);
  if (certificate == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        (path_ / kCertificateFile).string(), " is not a PEM certificate; replace or remove it"));
  }
  Json file = Json::object();
  if (X509_check_host(certificate.get(), kServerName, 0, 0, nullptr) == 1) {
    file["server_name"] = kServerName;
  }
  ASSIGN_OR_RETURN(std::string authority, ReadTextFile(path_ / kAuthorityFile));
  if (authority.empty() && X509_self_signed(certificate.get(), 0) == 1) {
    // The certificate alone, since the file might also hold its key.
    constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
    const size_t start = pem.find("-----BEGIN CERTIFICATE-----");
    authority = absl::StrCat(pem.substr(start, pem.find(kEnd) - start), kEnd, "\n");
  }
  if (!authority.empty()) file["ca"] = authority;
  return file;
}

absl::StatusOr<Json> AccessFolder::Add(const std::string& user, Role role, bool with_token) const {
  RETURN_IF_ERROR(CheckUserName(user));
  ASSIGN_OR_RETURN(Json file, DescribeCertificate());
  UserEntry entry{user, role};
  if (with_token) {
    ASSIGN_OR_RETURN(const std::string secret, RandomHex(32));
    const std::string token = absl::StrCat(kTokenPrefix, secret);
    file["token"] = token;
    entry.token_digest = Sha256(token);
  }
  ASSIGN_OR_RETURN(std::string users, ReadTextFile(path_ / kUsersFile));
  if (!users.empty() && !users.ends_with('\n')) users += '\n';
  RETURN_IF_ERROR(Write(kUsersFile, users + entry.Line()));
  return file;
}

absl::StatusOr<int> AccessFolder::Remove(const std::string& user) const {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path_ / kUsersFile));
  std::string kept;
  int removed = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::vector<UserEntry> entries = ParseUsersFile(line).entries;
    if (!entries.empty() && entries[0].user == user) {
      ++removed;
    } else {
      absl::StrAppend(&kept, line, "\n");
    }
  }
  if (removed > 0) RETURN_IF_ERROR(Write(kUsersFile, kept));
  return removed;
}

}  // namespace gpuyard::cli
