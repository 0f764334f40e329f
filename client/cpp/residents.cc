#include "client/cpp/residents.h"

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/jobs.h"
#include "client/cpp/messages.h"
#include "client/cpp/timestamps.h"
#include "common/status_macros.h"

namespace gpuyard {
namespace internal {

struct ResidentState {
  ResidentState(Connection& connection, v1::ResidentTensor message, TensorType type, bool held)
      : connection(connection.shared_from_this()),
        message(std::move(message)),
        type(std::move(type)),
        held(held) {
    device = connection.FullName(this->message.device());
    if (held) connection.keeper().Hold(this->message.id());
  }
  ResidentState(const ResidentState&) = delete;
  ResidentState& operator=(const ResidentState&) = delete;
  ~ResidentState() {
    if (held) connection->keeper().Drop(message.id());
  }

  const std::shared_ptr<Connection> connection;
  const v1::ResidentTensor message;
  const TensorType type;
  const bool held;
  std::string device;
};

absl::StatusOr<ResidentTensor> MakeResident(Connection& connection,
                                            const v1::ResidentTensor& message,
                                            Ownership ownership) {
  ASSIGN_OR_RETURN(TensorType type, ToType(message));
  const bool held = ownership == Ownership::kOwned && message.name().empty();
  return Access::Wrap<ResidentTensor>(
      std::make_shared<const ResidentState>(connection, message, std::move(type), held));
}

absl::Status FreeResident(const ResidentTensor& tensor, const Call& call) {
  v1::FreeTensorsRequest request;
  request.add_ids(tensor.id());
  v1::FreeTensorsResponse response;
  return Access::State(tensor)->connection->Send(call, request, &response);
}

}  // namespace internal

const std::string& ResidentTensor::id() const { return state_->message.id(); }
const std::string& ResidentTensor::name() const { return state_->message.name(); }
const TensorType& ResidentTensor::type() const { return state_->type; }
const std::string& ResidentTensor::device() const { return state_->device; }
const std::string& ResidentTensor::owner() const { return state_->message.owner(); }

std::chrono::system_clock::time_point ResidentTensor::expire_time() const {
  return internal::ToTime(state_->message.expire_time());
}

absl::StatusOr<Tensor> ResidentTensor::Download(const CallOptions& options) const {
  return internal::DownloadTensor(*state_->connection, *this, internal::Call(options));
}

absl::Status ResidentTensor::Free(const CallOptions& options) const {
  return internal::FreeResident(*this, internal::Call(options));
}

}  // namespace gpuyard
