#include <algorithm>
#include <array>

#include "graft/surgeon.h"
#include "ir/walk.h"
#include "tensor/computed.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft::surgeons {
namespace {

// A number that anything else reads, such as the bound of a Clip, is no mask.
bool is_read_as_a_mask(const Value* value) {
  constexpr std::array<OpId, 5> kReaders = {"Add", "Mul", "Expand", "Where", "Shape"};
  return value && !value->uses().empty() && std::ranges::all_of(value->uses(), [&](const Use& use) {
           return std::ranges::count(kReaders, use.node->op()) > 0;
         });
}

class Raiser {
 public:
  explicit Raiser(Rewriter& rewriter)
      : rewriter_(rewriter),
        threshold_(rewriter.options().get<double>("threshold")),
        replacement_(round_to(DType::float32, rewriter.options().get<double>("replacement"))) {}

  // Null if nothing changes.
  std::optional<Tensor> raised(const Tensor& tensor) {
    if (tensor.dtype() != DType::float32 || !is_readable(tensor) || !has_low_entry(tensor))
      return std::nullopt;
    rewriter_.remark({Fidelity::approximate, "mask-value",
                      text("constants below {:g} are now {:g}", threshold_, replacement_)});
    rewriter_.changed();
    return computed(
        DType::float32, tensor.shape(), 1, text("raised {} {}", threshold_, replacement_), {tensor},
        [tensor, below = threshold_, to = replacement_](int64_t first, int64_t count) {
          std::vector<double> numbers = elements_of(tensor, first, count);
          std::ranges::replace_if(numbers, [&](double number) { return number < below; }, to);
          return Tensor::from_reals(DType::float32, {count}, numbers).bytes();
        });
  }

  void raise(AttributeValue& value) {
    if (auto* tensor = std::get_if<Tensor>(&value)) {
      *tensor = raised(*tensor).value_or(*tensor);
    } else if (auto* number = std::get_if<float>(&value)) {
      raise(*number);
    } else if (auto* list = std::get_if<std::vector<float>>(&value)) {
      for (float& each : *list) raise(each);
    }
  }

 private:
  void raise(float& number) {
    if (raised(Tensor::from_reals(DType::float32, {}, {number})))
      number = static_cast<float>(replacement_);
  }

  bool has_low_entry(const Tensor& tensor) const {
    constexpr int64_t kStep = kChunkBytes / sizeof(float);
    for (int64_t first = 0; first < tensor.size(); first += kStep)
      for (const double number : elements_of(tensor, first, std::min(kStep, tensor.size() - first)))
        if (number < threshold_ && number != replacement_) return true;
    return false;
  }

  Rewriter& rewriter_;
  double threshold_;
  double replacement_;
};

void replace_mask_values(Rewriter& rewriter) {
  Raiser raiser(rewriter);
  for (Graph* graph : graphs_under(rewriter.model().graph())) {
    for (Value* value : values_of(*graph)) {
      if (!is_read_as_a_mask(value)) continue;
      if (const auto tensor =
              value->initializer() ? raiser.raised(*value->initializer()) : std::nullopt)
        graph->set_initializer(value, *tensor);
      if (produced_by(value, "Constant") || produced_by(value, "ConstantOfShape"))
        for (Attribute& attribute : value->producer()->attributes) raiser.raise(attribute.value);
    }
  }
}

}  // namespace

Surgeon replace_attention_mask_value() {
  return {.name = "ReplaceAttentionMaskValue",
          .summary =
              "Raises the huge negative constants of attention masks, so that they can be "
              "quantised.",
          .options = {{"threshold", OptionType::real, "-3e30", "Entries below this are replaced."},
                      {"replacement", OptionType::real, "-1e4", "What they become."}},
          .run = replace_mask_values};
}

}  // namespace graft::surgeons
