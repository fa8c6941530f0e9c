#pragma once

#include <list>
#include <map>

#include "server/engine/disk.h"
#include "server/engine/load_line.h"
#include "server/store/checksum.h"

namespace telemat {

/// Fills the values of durable tensors from their files. The last block to be read is held back
/// until the checksum is known to match, so a damaged value is never whole. All of it needs a turn.
class Loads {
 public:
  Loads(EngineState& state, Disk& disk)
      : state_(state),
        disk_(disk),
        files_(disk.open_files()),
        line_(state, disk, std::bind_front(&Loads::start, this)) {}

  /// Gives the file's name a pending value. It loses that again if the load fails.
  void request(const StoredRef& file, LoadLine::Answer answer, const Interest& interest) {
    line_.request(file, std::move(answer), interest);
  }
  /// Null unless the value is being loaded.
  LoadLine::Ticket ticket_of(const Value& value) const;

  void advance();
  void fail_all(const Status& status);
  bool idle() const { return line_.idle() && loads_.empty(); }

 private:
  struct Load {
    StoredRef file;
    ValueRef value;
    DiskFile source{};
    bool admitted = false;   ///< It counts among the open files.
    bool waiting = false;    ///< For memory, or for its file to open.
    std::uint64_t next = 0;  ///< Where the next block starts.
    std::size_t blocks = 0;  ///< Being staged or read.
    Checksum checksum{};

    const Tenant& tenant() const { return file->header.tenant; }
  };

  void start(const StoredRef& file, const ValueRef& value, LoadLine::Ticket ticket);
  bool step(Load& load);
  void await_memory(Load& load);
  void open(Load& load);
  void stage_block(Load& load);
  void read_block(Load& load, std::uint64_t offset, Scheduler::Chunk chunk);
  void fail(Load& load, const Status& status);
  bool retire(Load& load);

  EngineState& state_;
  Disk& disk_;
  Ration files_;
  LoadLine line_;
  std::map<const Value*, LoadLine::Ticket> tickets_;  ///< One for each load.
  std::list<Load> loads_;  ///< The one that had the last block is at the back.
  std::size_t blocks_ = 0;
};

}  // namespace telemat
