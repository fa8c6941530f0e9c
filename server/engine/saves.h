#pragma once

#include <list>
#include <vector>

#include "server/engine/disk.h"
#include "server/store/checksum.h"

namespace telemat {

/// Writes whole values to temporary files, and syncs those. All of it needs a turn.
class Saves {
 public:
  Saves(EngineState& state, Disk& disk) : state_(state), disk_(disk), files_(disk.open_files()) {}

  /// Fills each resident's file, and sets the checksum in its header. `done` runs inside `advance`.
  /// After an error, the files may be left in part.
  void start(const Tenant& tenant, std::vector<Resident> residents,
             std::function<void(const Status&)> done);

  void advance();
  void fail_all(const Status& status);

 private:
  struct Save {
    Tenant tenant;
    std::vector<Resident> left;  ///< The last is being written.
    std::function<void(const Status&)> done;
    DiskFile target{};
    bool admitted = false;   ///< It counts among the open files.
    bool waiting = false;    ///< For its file to open or close.
    std::uint64_t next = 0;  ///< Where the next block starts.
    std::size_t blocks = 0;  ///< Being read or written.
    Checksum checksum{};
    Status failure{};
  };

  bool step(Save& save);
  void wait_for(Save& save, std::function<Status()> work);
  void create(Save& save);
  void read_block(Save& save);
  void write_block(Save& save, std::uint64_t offset, Scheduler::Chunk chunk);
  void end_block(Save& save, const Status& status);
  void seal(Save& save);

  EngineState& state_;
  Disk& disk_;
  Ration files_;
  std::list<Save> saves_;  ///< The one that had the last block is at the back.
  std::size_t blocks_ = 0;
};

}  // namespace telemat
