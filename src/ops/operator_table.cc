// The table of operators.
#include <cmath>
#include <unordered_map>

#include "ops/evaluators.h"
#include "ops/operators.h"
#include "ops/scalar_rules.h"

namespace graft {
namespace {

template <double (*kFunction)(double)>
constexpr ScalarRules kOfReal = {1, [](const Operands<double>& x) { return kFunction(x[0]); }};

std::span<const Operator> operator_rows() {
  using enum Trait;
  using namespace evaluators;
  using namespace scalar_rules;
  constexpr Trait kJoint = elementwise | broadcasts;
  constexpr Trait kActivation = elementwise | disputed_on_nan;
  constexpr Trait kReshape = moves_data | reshapes;

  // Name, traits, compute, recipe, scalars.
  static const Operator rows[] = {
      // Arithmetic.
      {"Add", kJoint | algebraic | commutative, each_element, add_recipe, kAdd},
      {"Sub", kJoint | algebraic, each_element, sub_recipe, kSub},
      {"Mul", kJoint | algebraic | commutative, each_element, mul_recipe, kMul},
      {"Div", kJoint | algebraic, each_element, div_recipe, kDiv},
      {"Pow", kJoint | algebraic, each_element, square_recipe, kPow},
      {"Sum", kJoint | algebraic | commutative, each_element, {}, kSum},
      {"Mean", kJoint | commutative, each_element, {}, kMean},
      {"Mod", kJoint | disputed_on_nan, each_element, {}, kMod},
      {"Neg", elementwise | algebraic, each_element, {}, kNeg},
      {"Reciprocal", elementwise | algebraic, each_element, reciprocal_recipe, kReciprocal},
      {"Sqrt", elementwise | algebraic, each_element, sqrt_recipe, kOfReal<::sqrt>},
      {"Abs", elementwise, each_element, {}, kAbs},
      {"Sign", elementwise | disputed_on_nan, each_element, {}, kSign},
      {"Ceil", elementwise, each_element, {}, kOfReal<::ceil>},
      {"Floor", elementwise, each_element, {}, kOfReal<::floor>},
      {"Round", elementwise, each_element, {}, kOfReal<::nearbyint>},

      // Casts.
      {"Cast", elementwise, cast_now, cast_recipe},
      {"CastLike", elementwise, cast_now, cast_recipe},
      {"BitCast", none, bit_cast},

      // Choosing.
      {"Min", kJoint | commutative | disputed_on_nan, each_element, {}, kMin},
      {"Max", kJoint | commutative | disputed_on_nan, each_element, {}, kMax},
      {"Clip", elementwise | disputed_on_nan, clip, {}, kClip},
      {"Where", kJoint, each_element, {}, kWhere},

      // Comparisons, logic and bits.
      {"Equal", kJoint | predicate | commutative, each_element, {}, kEqual},
      {"Less", kJoint | predicate, each_element, {}, kLess},
      {"LessOrEqual", kJoint | predicate, each_element, {}, kLessOrEqual},
      {"Greater", kJoint | predicate, each_element, {}, kGreater},
      {"GreaterOrEqual", kJoint | predicate, each_element, {}, kGreaterOrEqual},
      {"IsNaN", elementwise | predicate, each_element, {}, kIsNaN},
      {"IsInf", elementwise | predicate, each_element, {}, kIsInf},
      {"And", kJoint | predicate | commutative, each_element, {}, kAnd},
      {"Or", kJoint | predicate | commutative, each_element, {}, kOr},
      {"Xor", kJoint | predicate | commutative, each_element, {}, kXor},
      {"Not", elementwise | predicate, each_element, {}, kNot},
      {"BitwiseAnd", kJoint | commutative, each_element, {}, kAnd},
      {"BitwiseOr", kJoint | commutative, each_element, {}, kOr},
      {"BitwiseXor", kJoint | commutative, each_element, {}, kXor},
      {"BitwiseNot", elementwise, each_element, {}, kBitwiseNot},
      {"BitShift", kJoint, each_element, {}, kBitShift},

      // Exponentials and trigonometry.
      {"Exp", elementwise, each_element, {}, kOfReal<::exp>},
      {"Expm1", elementwise, each_element, {}, kOfReal<::expm1>},
      {"Log", elementwise, each_element, {}, kOfReal<::log>},
      {"Log1p", elementwise, each_element, {}, kOfReal<::log1p>},
      {"Erf", elementwise, each_element, {}, kOfReal<::erf>},
      {"Sin", elementwise, each_element, {}, kOfReal<::sin>},
      {"Cos", elementwise, each_element, {}, kOfReal<::cos>},
      {"Tan", elementwise, each_element, {}, kOfReal<::tan>},
      {"Asin", elementwise, each_element, {}, kOfReal<::asin>},
      {"Acos", elementwise, each_element, {}, kOfReal<::acos>},
      {"Atan", elementwise, each_element, {}, kOfReal<::atan>},
      {"Sinh", elementwise, each_element, {}, kOfReal<::sinh>},
      {"Cosh", elementwise, each_element, {}, kOfReal<::cosh>},
      {"Tanh", elementwise, each_element, {}, kOfReal<::tanh>},
      {"Asinh", elementwise, each_element, {}, kOfReal<::asinh>},
      {"Acosh", elementwise, each_element, {}, kOfReal<::acosh>},
      {"Atanh", elementwise, each_element, {}, kOfReal<::atanh>},

      // Activations.
      {"Relu", kActivation, each_element, {}, kRelu},
      {"LeakyRelu", kActivation, each_element, {}, kLeakyRelu},
      {"PRelu", kActivation, each_element, {}, kPRelu},
      {"ThresholdedRelu", kActivation, each_element, {}, kThresholdedRelu},
      {"Elu", kActivation, each_element, {}, kElu},
      {"Celu", kActivation, each_element, {}, kCelu},
      {"Selu", kActivation, each_element, {}, kSelu},
      {"Shrink", kActivation, each_element, {}, kShrink},
      {"Sigmoid", kActivation, each_element, {}, kSigmoid},
      {"HardSigmoid", kActivation, each_element, {}, kHardSigmoid},
      {"Swish", kActivation, each_element, {}, kSwish},
      {"HardSwish", kActivation, each_element, {}, kHardSwish},
      {"Gelu", kActivation, each_element, {}, kGelu},
      {"Softplus", kActivation, each_element, {}, kSoftplus},
      {"Softsign", kActivation, each_element, {}, kSoftsign},
      {"Mish", kActivation, each_element, {}, kMish},

      // Along axes.
      {"ReduceSum", reduction, reduce_sum, streamed_sum},
      {"ReduceMean", reduction, reduce_mean, streamed_sum},
      {"ReduceProd", reduction, reduce_prod},
      {"ReduceMin", reduction, reduce_min},
      {"ReduceMax", reduction, reduce_max},
      {"ReduceL1", reduction, reduce_l1},
      {"ReduceL2", reduction, reduce_l2, streamed_sum},
      {"ReduceSumSquare", reduction, reduce_sum_square, streamed_sum},
      {"ReduceLogSum", reduction, reduce_log_sum},
      {"ReduceLogSumExp", reduction, reduce_log_sum_exp},
      {"ArgMin", none, arg_extreme},
      {"ArgMax", none, arg_extreme},
      {"TopK", none, top_k},
      {"CumSum", none, cumulate},
      {"CumProd", none, cumulate},
      {"Softmax", none, softmax},
      {"LogSoftmax", none, softmax},
      {"Hardmax", none, hardmax},
      {"LpNormalization", none, lp_normalization},
      {"LayerNormalization", none, layer_normalization},
      {"RMSNormalization", none, layer_normalization},

      // Sums of products.
      {"MatMul", none, mat_mul},
      {"Gemm", none, gemm},
      {"Einsum", none, einsum},
      {"Resize", none, resize},
      {"Upsample", none, resize},

      // Moving elements.
      {"Identity", kReshape, {}, reshape_recipe},
      {"Reshape", kReshape, {}, reshape_recipe},
      {"Flatten", kReshape, {}, reshape_recipe},
      {"Squeeze", kReshape, {}, reshape_recipe},
      {"Unsqueeze", kReshape, {}, reshape_recipe},
      {"Transpose", moves_data, {}, transpose_recipe},
      {"Concat", moves_data, {}, concat_recipe},
      {"Split", moves_data, {}, split_recipe},
      {"Slice", moves_data, strided_slice, slice_recipe},
      {"Expand", moves_data, expand},
      {"Tile", moves_data, tile},
      {"DepthToSpace", moves_data, depth_to_space},
      {"SpaceToDepth", moves_data, space_to_depth},
      {"Pad", none, pad},
      {"Trilu", none, trilu},

      // By indices.
      {"Gather", moves_data, gather},
      {"GatherElements", moves_data, gather_elements},
      {"GatherND", moves_data, gather_nd},
      {"Compress", moves_data, compress},
      {"Scatter", none, scatter_elements},
      {"ScatterElements", none, scatter_elements},
      {"ScatterND", none, scatter_nd},
      {"OneHot", none, one_hot},
      {"NonZero", none, non_zero},

      // From sizes.
      {"ConstantOfShape", none, constant_of_shape},
      {"EyeLike", none, eye_like},
      {"Range", none, range},

      // Never evaluated.
      {"Bernoulli", random},
      {"Dropout", random},
      {"Multinomial", random},
      {"RandomNormal", random},
      {"RandomNormalLike", random},
      {"RandomUniform", random},
      {"RandomUniformLike", random},
  };
  return rows;
}

}  // namespace

const Operator* find_operator(OpId op) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> index;
    for (const Operator& row : operator_rows()) index.emplace(row.name, &row);
    return index;
  }();
  const auto found = op.domain.empty() ? by_name.find(op.type) : by_name.end();
  return found == by_name.end() ? nullptr : found->second;
}

bool has_trait(OpId op, Trait wanted) {
  const Operator* row = find_operator(op);
  return row && row->has(wanted);
}

}  // namespace graft
