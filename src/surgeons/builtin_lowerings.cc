#include "graft/surgeon.h"

namespace graft::surgeons {

void add_lowerings(Registry& /*registry*/) {}

}  // namespace graft::surgeons
