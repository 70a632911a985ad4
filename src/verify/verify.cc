#include "graft/verify.h"

#include "verify/comparer.h"

namespace graft {

Verification verify(const std::string& before, const std::string& after,
                    const VerifyOptions& options, const std::vector<std::string>& feeds) {
  return Comparer(options).compare_files(before, after, feeds);
}

Verification verify(const Model& before, const Model& after, const VerifyOptions& options,
                    const std::vector<std::string>& feeds) {
  Comparer comparer(options);
  return comparer.compare_files(comparer.submit(0, Comparer::Side::before, before),
                                comparer.submit(0, Comparer::Side::after, after), feeds);
}

}  // namespace graft
