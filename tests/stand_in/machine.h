// The state behind the stand-in's functions, and the checks that they share.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <mutex>

#include "tests/stand_in/memory.h"
#include "tests/stand_in/stand_in.h"

// CUDA's headers leave these types undefined, and its handles point to them.
struct CUstream_st {
  int gpu = 0;
  std::size_t queue = 0;
};

struct CUevent_st {
  struct Record {
    telemat::stand_in::Moment moment;
    std::size_t time = 0;
    bool polled = false;
  };
  int gpu = 0;
  std::shared_ptr<Record> record{};  ///< The latest; null before the first.
};

struct CUkern_st {
  std::string name;
};

struct CUlib_st {
  std::vector<cudaKernel_t> kernels{};
};

struct cublasLtContext {
  int gpu = 0;
};

namespace telemat::stand_in {

/// Thrown to end a call with an error.
struct Refusal {
  cudaError_t code;
  std::string violation{};
};

inline void require(bool condition, cudaError_t otherwise) {
  if (!condition) throw Refusal{otherwise};
}

inline void require_gpu(int gpu) { require(gpu >= 0 && gpu < kGpus, cudaErrorInvalidDevice); }

/// The live objects of one kind.
template <class T>
class Handles {
 public:
  T* add(T object) {
    auto kept = std::make_shared<T>(std::move(object));
    return live_.emplace(kept.get(), kept).first->second.get();
  }

  std::shared_ptr<T> at(const void* handle) const {
    const auto found = live_.find(handle);
    if (found == live_.end()) throw Refusal{cudaErrorInvalidResourceHandle, "a dead handle"};
    return found->second;
  }

  void remove(const void* handle) {
    removed_.push_back(at(handle));
    live_.erase(handle);
  }

  std::size_t size() const { return live_.size(); }
  std::size_t count_if(auto test) const {
    return std::ranges::count_if(live_, [&](const auto& each) { return test(*each.second); });
  }

 private:
  std::map<const void*, std::shared_ptr<T>> live_;
  std::vector<std::shared_ptr<T>> removed_;  ///< So that no new object takes a dead one's address.
};

struct ThreadState {
  int gpu = 0;
  cudaError_t last_error = cudaSuccess;
};

ThreadState& this_thread();

/// What a kernel is given. It is taken to touch device memory from the address to the end of the
/// block. Of pinned memory, which is lent out in pieces, only the first byte counts.
struct Operands {
  std::vector<const void*> read;
  std::vector<const void*> written;
};

struct Machine {
  bool can_reach(Route route) const;
  /// Refuses the default streams.
  CUstream_st stream(cudaStream_t handle) const;
  Range locate(const void* address, std::size_t size) const;
  /// Notes a use at `moment`, and a violation if nothing orders it after one that clashes.
  void touch(const Range& range, bool writes, const Moment& moment, const std::string& doing);
  void launch(const std::string& name, const Operands& operands, cudaStream_t handle);

  Topology topology;
  std::set<Route> enabled{};  ///< Peer access between contexts.
  Timeline timeline{};
  Memory memory{};
  Handles<CUmemPoolHandle_st> pools{};
  Handles<CUstream_st> streams{};
  Handles<CUevent_st> events{};
  Handles<CUlib_st> libraries{};
  Handles<CUkern_st> kernels{};
  Handles<cublasLtContext> blas_handles{};
  Handles<cublasLtMatmulDescOpaque_t> blas_operations{};
  Handles<cublasLtMatrixLayoutOpaque_t> blas_layouts{};
  cudaError_t fault = cudaSuccess;  ///< Set when a bad kernel runs. Every later wait reports it.
  Tally tally{};
  std::vector<std::string> violations{};
};

void switch_on(Topology topology);
void switch_off();

/// The machine, for this thread alone.
class Locked {
 public:
  Locked();
  Machine& operator*() const { return machine_; }
  Machine* operator->() const { return &machine_; }

 private:
  std::lock_guard<std::mutex> lock_;
  Machine& machine_;
};

/// Runs the body of an API function, and turns its Refusal into the result.
cudaError_t call(const std::function<void(Machine&)>& body);

}  // namespace telemat::stand_in
