#pragma once

#include <future>

#include "server/engine/engine.h"

namespace telemat::testing {

inline constexpr const char* kTenant = "default";

inline std::future<StatusOr<JobResult>> start_job(Engine& engine, Program program) {
  const auto promise = std::make_shared<std::promise<StatusOr<JobResult>>>();
  auto future = promise->get_future();
  engine.jobs().execute({kTenant}, {.program = std::move(program), .done = [promise](auto result) {
                                      promise->set_value(std::move(result));
                                    }});
  return future;
}

}  // namespace telemat::testing
