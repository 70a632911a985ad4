// A list of surgeons is refused as wrong usage, or every entry has a name.
#include <cstdlib>

#include "graft/apply.h"
#include "graft/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    for (const graft::SurgeonRequest& request : graft::parse_surgeon_list({data, size}))
      if (request.name.empty()) std::abort();
  } catch (const graft::UsageError& error) {
    if (std::string_view(error.what()).empty()) std::abort();
  }
  return 0;
}
