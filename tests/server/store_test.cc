#include "server/store/store.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <array>

#include "server/leases/system_processes.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

constexpr std::array kTestMigrations = {"CREATE TABLE notes (text TEXT UNIQUE)",
                                        "ALTER TABLE notes ADD weight REAL DEFAULT 1.5"};

TEST(StoreTest, MigrationsRunOnceEachAndAllOrNone) {
  const std::filesystem::path folder = absl::StrCat(testing::TempDir(), "gpuyard-store-", getpid());
  const std::string text("a'\0;--", 6);
  const auto open = [&](std::span<const char* const> migrations) {
    return Database::Open(folder, migrations);
  };
  const std::span<const char* const> first = std::span(kTestMigrations).first(1);
  EXPECT_TRUE(Must(open(first))->Query({"INSERT INTO notes VALUES (?)", {text}}).ok());
  EXPECT_FALSE(open(std::array{kTestMigrations[0], kTestMigrations[1], "nonsense"}).ok());
  const std::vector<Row> rows = Must(Must(open(kTestMigrations))->Query({"SELECT * FROM notes"}));
  EXPECT_EQ(rows.at(0).values, (std::vector<SqlValue>{text, 1.5}));
  EXPECT_TRUE(absl::IsOutOfRange(open(first).status()));
  std::filesystem::remove_all(folder);
}

TEST(StoreTest, WritesAreWholeAndInOrder) {
  FakeExecutor executor;
  const std::unique_ptr<Database> database = Must(Database::Open({}, kTestMigrations));
  Store store(executor, *database, Store::Thread::kOffloaded);
  const auto insert = [](const char* text) {
    return Statement{"INSERT INTO notes (text) VALUES (?)", {text}};
  };
  std::string heard;
  store.Write({insert("a")});
  store.Write({insert("b"), insert("a")},
              [&](const absl::Status& status) { heard += status.ok() ? "ok " : "failed "; });
  store.Write({insert("c")});
  store.Read({"SELECT group_concat(text) FROM notes"}, [&](absl::StatusOr<std::vector<Row>> rows) {
    heard += Must(std::move(rows))[0].Text(0);
  });
  EXPECT_EQ(heard, "");
  executor.Advance();
  EXPECT_EQ(heard, "failed a,c");
}

TEST(SystemProcessesTest, AChildIsSeenUntilItIsAZombie) {
  SystemProcesses processes;
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  const ProcessKey key{Must(IdentifyProcess(child)).start_time, child};
  EXPECT_EQ(processes.Look(key), Processes::Sight::kAlive);
  EXPECT_EQ(processes.Look({key.start_time + 1, child}), Processes::Sight::kGone);
  EXPECT_EQ(processes.Scan({}).Ancestry(child).at(1).pid, getpid());

  kill(child, SIGKILL);
  siginfo_t ignored;
  waitid(P_PID, child, &ignored, WEXITED | WNOWAIT);
  EXPECT_EQ(processes.Look(key), Processes::Sight::kGone);
  EXPECT_FALSE(processes.Scan({.watched = {child}}).Has(key));
  waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace gpuyard::server
