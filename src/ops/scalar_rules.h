#pragma once

#include "ops/scalars.h"

// The scalar rules of the elementwise operators, under the names that the table uses.
namespace graft::scalar_rules {

extern const ScalarRules kAdd, kSub, kMul, kDiv, kMod, kPow, kNeg, kAbs, kSign, kSum, kMean;
extern const ScalarRules kMin, kMax, kClip, kWhere;
extern const ScalarRules kEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kIsNaN, kIsInf;
extern const ScalarRules kAnd, kOr, kXor, kNot, kBitwiseNot, kBitShift;
extern const ScalarRules kRelu, kLeakyRelu, kPRelu, kThresholdedRelu, kElu, kCelu, kSelu, kShrink;
extern const ScalarRules kSigmoid, kHardSigmoid, kSwish, kHardSwish, kGelu;
extern const ScalarRules kSoftplus, kSoftsign, kMish, kReciprocal;

}  // namespace graft::scalar_rules
