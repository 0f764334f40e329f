// CUDA IPC. An open handle is a connection to the exporting process, which sends the bytes when a
// copy runs. So it lapses however the importer ends, and the exporter sees every read.
#pragma once

#include <optional>

#include "model/memory.h"

namespace standin {

CUipcMemHandle ExportBlock(uintptr_t address);
uintptr_t OpenBlock(const CUipcMemHandle& handle);
void CloseBlock(uintptr_t address);

// Reports an early free if another process has the block open.
void RequireUnshared(const Block& block);

// From an opened block. Bytes whose process has ended are NaN. Call it without the driver's lock.
void ReadOpened(const Access& from, std::byte* to);

// For the destination of a copy, if it is in a block that another process has on the current GPU.
std::optional<Access> OpenedOnThisGpu(uintptr_t address, size_t size);
void WriteOpened(const std::byte* from, const Access& to);

}  // namespace standin
