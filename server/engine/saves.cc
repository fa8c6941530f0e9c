#include "server/engine/saves.h"

namespace telemat {

void Saves::start(const Tenant& tenant, std::vector<Resident> residents,
                  std::function<void(const Status&)> done) {
  saves_.push_back({tenant, std::move(residents), std::move(done)});
  disk_.stir();
}

void Saves::advance() {
  for (auto save = saves_.begin(); save != saves_.end();) {
    if (save->waiting || save->blocks > 0 || save->target.is_open() ||
        (save->failure.ok() && !save->left.empty())) {
      ++save;
      continue;
    }
    if (save->admitted) files_.give_back(save->tenant);
    save->done(save->failure);
    save = saves_.erase(save);
  }
  for (bool moved = true; moved;) {
    std::list<Save> served;
    for (auto next = saves_.begin(); next != saves_.end();) {
      const auto save = next++;
      if (step(*save)) served.splice(served.end(), saves_, save);
    }
    moved = !served.empty();
    saves_.splice(saves_.end(), served);
  }
}

/// Whether it has begun a block.
bool Saves::step(Save& save) {
  if (save.waiting) return false;
  if (!save.target.is_open()) {
    if (save.failure.ok() && (save.admitted || files_.allows(save.tenant))) create(save);
  } else if (!save.failure.ok() || save.next == save.left.back().value->size_bytes()) {
    if (save.blocks == 0) seal(save);
  } else if (blocks_ < disk_.most_blocks()) {
    read_block(save);
    return true;
  }
  return false;
}

/// Meanwhile `target` is the work's.
void Saves::wait_for(Save& save, std::function<Status()> work) {
  save.waiting = true;
  disk_.run(Disk::Line::kWrites, save.tenant, std::move(work), [&save](const Status& status) {
    save.waiting = false;
    save.failure.Update(status);
  });
}

void Saves::create(Save& save) {
  if (!std::exchange(save.admitted, true)) files_.take(save.tenant);
  save.next = 0;
  save.checksum = {};
  const StoredFile& file = *save.left.back().file;
  wait_for(save, [this, &target = save.target, id = file.id, size = file.size_bytes]() -> Status {
    ASSIGN_OR_RETURN(target, disk_.folder().create(id, size));
    return OkStatus();
  });
}

void Saves::read_block(Save& save) {
  const ValueRef& value = save.left.back().value;
  const ByteRange range = disk_.block_at(*value, save.next);
  save.next = range.end();
  ++save.blocks;
  ++blocks_;
  state_.scheduler->read(save.tenant, value, range,
                         [this, &save, range](StatusOr<Scheduler::Chunk> chunk) {
                           if (!chunk.ok()) return end_block(save, chunk.status());
                           write_block(save, range.offset, *std::move(chunk));
                         });
}

void Saves::write_block(Save& save, std::uint64_t offset, Scheduler::Chunk chunk) {
  struct Block {
    Scheduler::Chunk chunk;
    std::uint32_t crc = 0;
  };
  const std::span<const std::byte> bytes = chunk->bytes();
  const auto block = std::make_shared<Block>(Block{std::move(chunk)});
  const auto work = [&target = save.target, at = save.left.back().file->data_offset() + offset,
                     bytes, &crc = block->crc] {
    crc = crc_of(bytes);
    return target.write(at, bytes);
  };
  disk_.run(Disk::Line::kWrites, save.tenant, work,
            [this, &save, offset, block](const Status& status) {
              save.checksum.add(offset, block->chunk->bytes().size(), block->crc);
              block->chunk.reset();
              end_block(save, status);
            });
}

void Saves::end_block(Save& save, const Status& status) {
  --save.blocks;
  --blocks_;
  save.failure.Update(status);
  disk_.stir();
}

/// Writes the header and syncs, unless the save has failed, and closes the file.
void Saves::seal(Save& save) {
  FileHeader& header = save.left.back().file->header;
  header.data_crc = save.checksum.crc();
  if (save.checksum.size_bytes() != header.type.size_bytes()) {
    save.failure.Update(error(reason::kInternalError, "a part of the tensor was not read"));
  }
  wait_for(save, [&target = save.target, header, failure = save.failure]() -> Status {
    const DiskFile file = std::move(target);
    RETURN_IF_ERROR(failure);
    ASSIGN_OR_RETURN(const std::string start, encode_header(header));
    RETURN_IF_ERROR(file.write(0, std::as_bytes(std::span{start})));
    return file.sync();
  });
  save.left.pop_back();
}

void Saves::fail_all(const Status& status) {
  for (Save& save : saves_) save.failure.Update(status);
  disk_.stir();
}

}  // namespace telemat
