// The calls of ModelService that are about named models.
#pragma once

#include "server/api/grpc/services.h"

namespace gpuyard::server {

grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::PublishModelRequest* request,
                                               v1::PublishModelResponse* response);
grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::GetNamedModelRequest* request,
                                               v1::GetNamedModelResponse* response);
grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::ListNamedModelsRequest* request,
                                               v1::ListNamedModelsResponse* response);
grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::UpdateNamedModelRequest* request,
                                               v1::UpdateNamedModelResponse* response);
grpc::ServerUnaryReactor* AnswerNamedModelCall(const Parts& parts,
                                               grpc::CallbackServerContext* context,
                                               const v1::RemoveNamedModelRequest* request,
                                               v1::RemoveNamedModelResponse* response);

}  // namespace gpuyard::server
