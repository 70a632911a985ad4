#include "graft/surgeon.h"

namespace graft {
namespace surgeons {

#define GRAFT_SURGEON(factory) Surgeon factory();
#include "surgeons/listed.inc"
#undef GRAFT_SURGEON

}  // namespace surgeons

const Registry& Registry::builtin() {
  static const Registry registry = [] {
    Registry all;
#define GRAFT_SURGEON(factory) all.add(surgeons::factory());
#include "surgeons/listed.inc"
#undef GRAFT_SURGEON
    return all;
  }();
  return registry;
}

}  // namespace graft
