#pragma once

#include <functional>
#include <memory>

#include "core/ration.h"
#include "server/engine/state.h"
#include "server/store/data_folder.h"

namespace telemat {

/// The data folder, and the threads that wait for it in the engine's stead. Its calls need a turn.
class Disk {
 public:
  enum class Line : std::uint8_t {
    kReads,
    kWrites,
    kCommits,  ///< One at a time, so only these may change the DataFolder.
  };

  Disk(EngineState& state, std::unique_ptr<DataFolder> folder);

  /// For the work that is given to `run`.
  DataFolder& folder() { return *folder_; }

  /// Runs `work` outside the lock, and `then` within a turn, which is also where `then` is
  /// destroyed.
  void run(Line line, const Tenant& tenant, std::function<Status()> work,
           std::function<void(const Status&)> then);
  bool busy() const { return running_ > 0; }

  /// Removes a file that no name has any longer, or leaves that to the last load of it.
  void remove_retired(const Tenant& tenant, StoredFile& file, std::function<void()> then);
  /// For each that was counted in the file's `loads`.
  void end_load(StoredFile& file);

  /// Says that something may be able to go on, and so asks for Durables::advance.
  void stir() { stirred_ = true; }
  bool stirred() const { return stirred_; }
  bool take_stir() { return std::exchange(stirred_, false); }

  /// The block of `value` that starts at `offset`.
  ByteRange block_at(const Value& value, std::uint64_t offset) const;
  /// How many blocks may be out in each direction, so that a slow disk holds little pinned memory.
  std::size_t most_blocks() const { return most_blocks_; }
  /// For the files that may be open in one direction.
  Ration open_files() const;

 private:
  EngineState& state_;
  const std::unique_ptr<DataFolder> folder_;
  const std::size_t block_bytes_;
  const std::size_t most_blocks_;
  std::size_t running_ = 0;
  bool stirred_ = false;
  Workers readers_;
  Workers writers_;
  Workers committer_{1};
};

}  // namespace telemat
