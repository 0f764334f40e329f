#include "common/status_macros.h"
#include "server/api/grpc/services.h"
#include "server/service/from_proto.h"
#include "server/service/to_proto.h"

namespace gpuyard::server {
namespace {

using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;

class TensorService final : public v1::TensorService::CallbackService {
 public:
  explicit TensorService(const Parts& parts)
      : parts_(parts), residents_(parts.residents), machine_(parts.machine) {}

  ServerUnaryReactor* GetTensor(CallbackServerContext* context, const v1::GetTensorRequest* request,
                                v1::GetTensorResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kUser, [=, this](const Caller& caller) {
      const absl::StatusOr<const Resident*> found =
          request->has_name() ? residents_.FindByName(caller.user, request->name())
                              : residents_.Find(caller.user, request->id());
      if (found.ok()) WriteResident(**found, machine_, *response->mutable_tensor());
      return found.status();
    });
  }

  ServerUnaryReactor* ListTensors(CallbackServerContext* context,
                                  const v1::ListTensorsRequest* request,
                                  v1::ListTensorsResponse* response) override {
    return AnswerOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller) -> absl::Status {
          ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request->page_size()));
          std::vector<const Resident*> page =
              residents_.List(caller.user, request->page_token(), page_size + 1);
          if (page.size() > page_size) {
            page.pop_back();
            response->set_next_page_token(page.back()->id);
          }
          for (const Resident* resident : page)
            WriteResident(*resident, machine_, *response->add_tensors());
          return absl::OkStatus();
        });
  }

  ServerUnaryReactor* RenewTensors(CallbackServerContext* context,
                                   const v1::RenewTensorsRequest* request,
                                   v1::RenewTensorsResponse* response) override {
    return AnswerOnLoop(parts_, context, Role::kUser, [=, this](const Caller& caller) {
      RETURN_IF_ERROR(ParsingError(request->unknown_fields()));
      for (const std::string& id : request->ids()) residents_.Find(caller.user, id).IgnoreError();
      *response->mutable_renew_after() = ToDuration(residents_.renewal_period());
      return absl::OkStatus();
    });
  }

  ServerUnaryReactor* FreeTensors(CallbackServerContext* context,
                                  const v1::FreeTensorsRequest* request,
                                  v1::FreeTensorsResponse* /*response*/) override {
    return BeginOnLoop(
        parts_, context, Role::kUser, [=, this](const Caller& caller, const Done& done) {
          const absl::Status parsed = ParsingError(request->unknown_fields());
          if (!parsed.ok()) return done(parsed);
          const std::vector<std::string> ids(request->ids().begin(), request->ids().end());
          parts_.tensors.Free(caller.user, ids, done);
        });
  }

 private:
  const Parts& parts_;
  Residents& residents_;
  const Machine& machine_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeTensorService(const Parts& parts) {
  return std::make_unique<TensorService>(parts);
}

}  // namespace gpuyard::server
