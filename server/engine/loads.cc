#include "server/engine/loads.h"

#include <spdlog/spdlog.h>

#include "server/plan/tiler.h"

namespace telemat {

void Loads::start(const StoredRef& file, const ValueRef& value, LoadLine::Ticket ticket) {
  state_.names.loaded(*file, value, shards_of(file->header.type, value->extents()));
  if (value->whole()) return;  // It has no elements.
  ++file->loads;
  loads_.push_back({file, value});
  tickets_.emplace(value.get(), std::move(ticket));
  value->when_settled([this](const Status&) { disk_.stir(); });
  disk_.stir();
}

LoadLine::Ticket Loads::ticket_of(const Value& value) const {
  const auto found = tickets_.find(&value);
  return found != tickets_.end() ? found->second : nullptr;
}

void Loads::advance() {
  loads_.remove_if([&](Load& load) { return retire(load); });
  line_.advance();
  for (bool moved = true; moved;) {
    std::list<Load> served;
    for (auto next = loads_.begin(); next != loads_.end();) {
      const auto load = next++;
      if (step(*load)) served.splice(served.end(), loads_, load);
    }
    moved = !served.empty();
    loads_.splice(loads_.end(), served);
  }
}

/// Whether it has begun a block.
bool Loads::step(Load& load) {
  if (load.waiting || !load.value->failure().ok() || load.next == load.value->size_bytes()) {
    return false;
  }
  if (!load.value->has_memory()) {
    await_memory(load);
  } else if (!load.admitted) {
    if (files_.allows(load.tenant())) open(load);
  } else if (blocks_ < disk_.most_blocks()) {
    stage_block(load);
    return true;
  }
  return false;
}

/// Meanwhile it takes no place among the files or the blocks, since the job that has the memory may
/// be waiting for another load.
void Loads::await_memory(Load& load) {
  load.waiting = true;
  state_.scheduler->stage(load.tenant(), load.value, {0, 1},
                          [this, &load](const StatusOr<Scheduler::Chunk>& chunk) {
                            load.waiting = false;
                            if (!chunk.ok()) fail(load, chunk.status());
                            disk_.stir();
                          });
}

void Loads::open(Load& load) {
  files_.take(load.tenant());
  load.admitted = load.waiting = true;
  const auto work = [this, &source = load.source, id = load.file->id]() -> Status {
    ASSIGN_OR_RETURN(source, disk_.folder().open_tensor(id));
    return OkStatus();
  };
  disk_.run(Disk::Line::kReads, load.tenant(), work, [this, &load](const Status& status) {
    load.waiting = false;
    if (!status.ok()) fail(load, status);
  });
}

void Loads::stage_block(Load& load) {
  const ByteRange range = disk_.block_at(*load.value, load.next);
  load.next = range.end();
  ++load.blocks;
  ++blocks_;
  state_.scheduler->stage(load.tenant(), load.value, range,
                          [this, &load, range](StatusOr<Scheduler::Chunk> chunk) {
                            if (chunk.ok())
                              return read_block(load, range.offset, *std::move(chunk));
                            --load.blocks;
                            --blocks_;
                            fail(load, chunk.status());
                          });
}

void Loads::read_block(Load& load, std::uint64_t offset, Scheduler::Chunk chunk) {
  struct Block {
    Scheduler::Chunk chunk;
    std::uint32_t crc = 0;
  };
  const std::span<std::byte> bytes = chunk->bytes();
  const auto block = std::make_shared<Block>(Block{std::move(chunk)});
  const auto work = [&source = load.source, at = load.file->data_offset() + offset, bytes,
                     &crc = block->crc] {
    RETURN_IF_ERROR(source.read(at, bytes));
    crc = crc_of(bytes);
    return OkStatus();
  };
  disk_.run(Disk::Line::kReads, load.tenant(), work,
            [this, &load, offset, block](const Status& status) {
              Scheduler::Chunk filled = std::move(block->chunk);
              --load.blocks;
              --blocks_;
              if (!load.value->failure().ok()) return;
              if (!status.ok()) return fail(load, status);
              load.checksum.add(offset, filled->bytes().size(), block->crc);
              if (load.checksum.size_bytes() == load.value->size_bytes() &&
                  load.checksum.crc() != load.file->header.data_crc) {
                return fail(
                    load, error(reason::kDamagedFile, "its elements do not match their checksum"));
              }
              state_.scheduler->write(load.value, offset, std::move(filled));
            });
}

void Loads::fail(Load& load, const Status& status) {
  disk_.stir();
  if (!load.value->failure().ok()) return;
  StoredFile& file = *load.file;
  state_.names.unload(file, load.value.get());
  if (!has_reason(status, reason::kDamagedFile)) return load.value->fail(status);
  file.fault = std::string(status.message());
  state_.names.note_damage(load.file);
  spdlog::error("damaged file {}, with {} of tenant {}: {}", file.id.name(),
                quote(file.header.name), quote(load.tenant()), file.fault);
  load.value->fail(damage_error(file.header.name, file.id, file.fault));
}

/// Whether the load is over, in which case it gives back what it holds.
bool Loads::retire(Load& load) {
  if (load.waiting || load.blocks > 0) return false;
  const bool failed = !load.value->failure().ok();
  const bool abandoned = load.value.use_count() == 1;
  if (!failed && !abandoned && !load.value->whole()) return false;
  if (failed) state_.names.unload(*load.file, load.value.get());
  if (load.admitted) {
    files_.give_back(load.tenant());
    // Closing the last reference to a file can free its blocks, which takes time.
    auto close = [source = std::make_shared<DiskFile>(std::move(load.source))] {
      return OkStatus();
    };
    disk_.run(Disk::Line::kReads, load.tenant(), std::move(close), [](const Status&) {});
  }
  tickets_.erase(load.value.get());
  disk_.end_load(*load.file);
  return true;
}

void Loads::fail_all(const Status& status) {
  line_.fail_all(status);
  for (Load& load : loads_) {
    if (!load.value->whole()) fail(load, status);
  }
}

}  // namespace telemat
