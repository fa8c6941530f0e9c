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

inline Status erase_tensor(Engine& engine, const Tenant& tenant, const TensorRef& ref) {
  const auto promise = std::make_shared<std::promise<Status>>();
  auto future = promise->get_future();
  engine.tensors().erase(tenant, ref,
                         [promise](const auto& erased) { promise->set_value(erased.status()); });
  return future.get();
}

}  // namespace telemat::testing
