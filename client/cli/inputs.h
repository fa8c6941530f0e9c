#pragma once

#include <map>
#include <mutex>

#include "client/formats/contents.h"
#include "telemat/client.h"

namespace telemat::cli {

/// The files that a command has read. Their tensors borrow from it, so it must outlive the client.
class Inputs {
 public:
  explicit Inputs(formats::ReadOptions options = {}) : options_(std::move(options)) {}

  /// `word` is a path or "-", with or without ":KEY".
  Tensor read(const Client& client, const std::string& word);

  /// Throws UsageError if an option for reading files has had no file to apply to.
  void check_options_applied() const;

  /// Keeps what has been sent from staying in memory. Any thread may call it.
  void note(const Progress& progress);

 private:
  const formats::ReadOptions options_;
  std::map<std::string, formats::Bytes> files_;  ///< Standard input can be read only once.
  bool has_table_ = false;
  std::mutex mutex_;
  std::vector<formats::Bytes> lent_;
  std::uint64_t evicted_at_bytes_ = 0;
};

}  // namespace telemat::cli
