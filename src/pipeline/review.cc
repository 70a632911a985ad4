#include "pipeline/review.h"

#include <optional>

#include "verify/verifier.h"

namespace graft {
namespace {

class Reviewer final : public Observer {
 public:
  Reviewer(ReviewOptions review, std::string provider)
      : review_(std::move(review)), provider_(std::move(provider)) {}

  void before_surgery(const Model& model) override {
    if (review_.verify) verifier_.emplace(model, review_.python, provider_);
  }

  void before_rewrite(const StagedRewrite& rewrite) override {
    if (verifier_) verifier_->add(rewrite);
  }

  void after_surgery(const Model& model, ModelReport& report) override {
    if (verifier_) verifier_->finish(model, report);
    verifier_.reset();
  }

  void checkpoint() override {
    if (review_.checkpoint) review_.checkpoint();
  }

  bool wants_near_misses() const override { return review_.explain; }

 private:
  ReviewOptions review_;
  std::string provider_;
  std::optional<Verifier> verifier_;
};

}  // namespace

Report apply_reviewed(const std::string& input, const std::string& output, ApplyOptions options,
                      const ReviewOptions& review) {
  Reviewer reviewer(review, options.execution_provider);
  options.observer = &reviewer;
  return apply(input, output, options);
}

Report apply_reviewed(Model& model, ApplyOptions options, const ReviewOptions& review) {
  Reviewer reviewer(review, options.execution_provider);
  options.observer = &reviewer;
  return apply(model, options);
}

}  // namespace graft
