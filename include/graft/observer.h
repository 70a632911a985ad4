#pragma once

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

/// Watches the surgery on each model. If it throws, nothing is written.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void before_surgery(const Model& model) = 0;
  virtual void after_surgery(const Model& model, ModelReport& report) = 0;
};

}  // namespace graft
