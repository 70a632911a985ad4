#include <algorithm>
#include <array>

#include "graft/recipes.h"
#include "ir/walk.h"
#include "rewrite/interface.h"
#include "tensor/numbers.h"
#include "tensor/scan.h"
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
  Raiser(Edit& edit, const Options& options)
      : edit_(edit),
        threshold_(options.get<double>("threshold")),
        replacement_(round_to(DType::float32, options.get<double>("replacement"))) {}

  void raise(const Value* value) {
    if (const auto tensor = value->initializer() ? raised(*value->initializer()) : std::nullopt)
      edit_.set_initializer(value, *tensor);
    if (!produced_by(value, "Constant") && !produced_by(value, "ConstantOfShape")) return;
    const Node& node = *value->producer();
    const size_t before = count_;
    Attributes attributes = node.attributes;
    for (Attribute& attribute : attributes) raise(attribute.value);
    if (count_ != before) edit_.amend(node, node.inputs(), attributes);
  }

  size_t count() const { return count_; }

 private:
  // Null if nothing changes.
  std::optional<Tensor> raised(const Tensor& tensor) {
    if (tensor.dtype() != DType::float32 || !is_readable(tensor) || !has_low_entry(tensor))
      return std::nullopt;
    edit_.approximate("mask-value",
                      text("constants below {:g} are now {:g}", threshold_, replacement_));
    ++count_;
    const auto compute = [below = threshold_, to = static_cast<float>(replacement_)](
                             const recipes::Pass::Blocks& blocks) {
      std::ranges::replace_copy_if(
          std::span(blocks.source<float>(0), blocks.count), blocks.result<float>(0),
          [&](float number) { return number < below; }, to);
    };
    return recipes::results_of({text("raised {} {}", threshold_, replacement_),
                                {{tensor}},
                                {{DType::float32, tensor.shape()}},
                                compute})[0];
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

  void raise(float& number) {
    if (raised(Tensor::from_reals(DType::float32, {}, {number})))
      number = static_cast<float>(replacement_);
  }

  bool has_low_entry(const Tensor& tensor) const {
    return any_number(tensor,
                      [&](double number) { return number < threshold_ && number != replacement_; });
  }

  Edit& edit_;
  double threshold_;
  double replacement_;
  size_t count_ = 0;
};

void replace_mask_values(Rewriter& rewriter) {
  edit_model(rewriter, [&](Edit& edit) {
    Raiser raiser(edit, rewriter.options());
    for (const Graph* graph : graphs_under(edit.graph()))
      for (const Value* value : values_of(*graph))
        if (is_read_as_a_mask(value)) raiser.raise(value);
    edit.count_as(raiser.count());
  });
}

}  // namespace

Surgeon replace_attention_mask_value() {
  return {.name = "ReplaceAttentionMaskValue",
          .summary =
              "Replaces the huge negative constants of attention masks by moderate ones, so that "
              "they can be quantised.",
          .options = {{"threshold", OptionType::real, "-3e30", "Entries below this are replaced."},
                      {"replacement", OptionType::real, "-1e4", "What they become."}},
          .run = replace_mask_values};
}

}  // namespace graft::surgeons
