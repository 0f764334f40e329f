// The whole C++ client. Start reading at pool.h, graph.h and ops.h.
#pragma once

#include "gpuyard/call_options.h"
#include "gpuyard/command.h"
#include "gpuyard/connect_options.h"
#include "gpuyard/device.h"
#include "gpuyard/errors.h"
#include "gpuyard/graph.h"
#include "gpuyard/job.h"
#include "gpuyard/lease.h"
#include "gpuyard/model.h"
#include "gpuyard/named_model.h"
#include "gpuyard/ops.h"
#include "gpuyard/pool.h"
#include "gpuyard/print.h"
#include "gpuyard/resident_tensor.h"
#include "gpuyard/status.h"
#include "gpuyard/tensor.h"
