#pragma once

#include <algorithm>
#include <vector>

#include "graft/apply.h"
#include "graft/observer.h"

namespace graft {

/// The engine's one observer, which stands for the verifier, the caller's observer and the
/// caller's `explain`, `checkpoint` and `task_progress`.
class JointObserver final : public Observer {
 public:
  /// `verifier` may be null. It comes first, so that the caller's observer sees its checks.
  JointObserver(Observer* verifier, const ApplyOptions& options)
      : observers_{verifier, options.observer}, options_(options) {
    std::erase(observers_, nullptr);
  }

  void before_surgery(const Model& model) override {
    for (Observer* observer : observers_) observer->before_surgery(model);
  }
  void before_rewrite(const StagedRewrite& rewrite) override {
    for (Observer* observer : observers_) observer->before_rewrite(rewrite);
  }
  void after_surgery(const Model& model, ModelReport& report) override {
    for (Observer* observer : observers_) observer->after_surgery(model, report);
  }
  void checkpoint() override {
    if (options_.checkpoint) options_.checkpoint();
    for (Observer* observer : observers_) observer->checkpoint();
  }
  void progress(std::string_view task, double share) override {
    if (options_.task_progress) options_.task_progress(task, share);
    for (Observer* observer : observers_) observer->progress(task, share);
  }
  bool wants_near_misses() const override {
    return options_.explain || std::ranges::any_of(observers_, &Observer::wants_near_misses);
  }

 private:
  std::vector<Observer*> observers_;
  const ApplyOptions& options_;
};

}  // namespace graft
