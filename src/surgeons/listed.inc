// The families, in the order in which they are listed.
// clang-format off
#include "surgeons/activations/listed.inc"
#include "surgeons/normalization/listed.inc"
#include "surgeons/attention/listed.inc"
#include "surgeons/moe/listed.inc"
#include "surgeons/lowering/listed.inc"
#include "surgeons/cleanup/listed.inc"
#include "surgeons/interface/listed.inc"
#include "surgeons/algebra/listed.inc"
#include "surgeons/precision/listed.inc"
#include "surgeons/weights/listed.inc"
#include "surgeons/quantization/listed.inc"
