#include "graft/surgeon.h"

namespace graft::surgeons {

void add_raising(Registry& /*registry*/) {}

}  // namespace graft::surgeons
