#include "graft/surgeon.h"

namespace graft::surgeons {

void add_generative(Registry& /*registry*/) {}

}  // namespace graft::surgeons
