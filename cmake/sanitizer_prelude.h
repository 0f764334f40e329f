// Under a sanitizer Abseil's containers change their layout, which the prebuilt libraries
// do not know about. This is included first in every file to keep the ordinary one.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
