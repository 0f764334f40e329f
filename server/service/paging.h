// Lists are given a page at a time.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/repeated_ptr_field.h>

#include <vector>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {

inline absl::StatusOr<size_t> ReadPageSize(int32_t requested) {
  constexpr int32_t kLargest = 1000;
  if (requested < 0) return InvalidArgument("INVALID_REQUEST", "page_size must not be negative");
  return requested == 0 ? kLargest : std::min(requested, kLargest);
}

// Moves the part of a list that a request asks for into `page`. A token is a place in the list.
template <typename Request, typename Item, typename Response>
absl::Status WritePage(const Request& request, std::vector<Item> list,
                       google::protobuf::RepeatedPtrField<Item>& page, Response& response) {
  ASSIGN_OR_RETURN(const size_t page_size, ReadPageSize(request.page_size()));
  uint32_t first = 0;
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &first)) {
    return InvalidArgument("INVALID_REQUEST", "page_token did not come from this list");
  }
  const size_t end = std::min(first + page_size, list.size());
  for (size_t i = first; i < end; ++i) page.Add(std::move(list[i]));
  if (end < list.size()) response.set_next_page_token(absl::StrCat(end));
  return absl::OkStatus();
}

}  // namespace gpuyard::server
