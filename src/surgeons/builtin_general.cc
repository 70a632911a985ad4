#include "graft/surgeon.h"

namespace graft::surgeons {

void add_general(Registry& /*registry*/) {}

}  // namespace graft::surgeons
