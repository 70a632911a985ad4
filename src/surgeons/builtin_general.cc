#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon fix_dimensions();

void add_general(Registry& registry) {
  for (const auto factory : {
           fix_dimensions,
       })
    registry.add(factory());
}

}  // namespace graft::surgeons
