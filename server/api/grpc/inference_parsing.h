// Applies the limits of proto/bounded_parsing.h to the inference protocol's requests that have
// lists. The generated service code includes this file.
#pragma once

#include "inference.pb.h"
#include "proto/bounded_parsing.h"

template <>
class grpc::SerializationTraits<inference::ModelInferRequest>
    : public gpuyard::BoundedParsing<inference::ModelInferRequest> {};

template <>
class grpc::SerializationTraits<inference::RepositoryModelLoadRequest>
    : public gpuyard::BoundedParsing<inference::RepositoryModelLoadRequest> {};
