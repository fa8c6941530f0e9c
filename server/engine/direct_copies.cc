#include "server/engine/direct_copies.h"

namespace telemat {

/// Only `downloads_` owns it, so that a cancel lets go of the memory at once.
struct DirectCopies::Download {
  Tenant tenant;
  TensorRef ref;
  std::uint64_t offset;
  HostMemory target;
  bool provisional;
  Completion<TensorInfo> done;
  Downloads::iterator entry{};
  Pin tensor{};
  bool copying = false;  ///< The scheduler has it, and will end it.
};

void DirectCopies::upload(CopyId id, const Upload& upload, std::uint64_t offset, HostMemory source,
                          Completion<UploadProgress> done) {
  const Loop::Turn turn(state_.loop);
  Loop& loop = state_.loop;
  HostMemory memory = std::move(source);  // A parameter would outlive the completion.
  const Status fits = check_range("an upload", {offset, memory.bytes.size()}, upload.type);
  const StatusOr<ValueRef> value = fits.ok() ? admit_write(state_, upload) : fits;
  if (!value.ok()) return loop.complete(std::move(done), value.status());
  state_.tallies[upload.tenant].uploaded_bytes += memory.bytes.size();
  auto answer = [&loop, value = *value, done = std::move(done)](const Status& status) mutable {
    if (!status.ok()) return loop.complete(std::move(done), status);
    loop.complete(std::move(done), progress_of(*value));
  };
  state_.scheduler->copy({id.client, id.tag, true, *value, offset, std::move(memory),
                          [this, upload] { return admit_write(state_, upload).status(); },
                          std::move(answer)});
}

void DirectCopies::download(CopyId id, const Tenant& tenant, const TensorRef& ref,
                            std::uint64_t offset, HostMemory target, bool provisional,
                            Completion<TensorInfo> done) {
  const Loop::Turn turn(state_.loop);
  const auto download = std::make_shared<Download>(
      Download{tenant, ref, offset, std::move(target), provisional, std::move(done)});
  download->entry = downloads_.emplace(id, download);
  const auto resume = [this, weak = std::weak_ptr(download)](StatusOr<Pin> found) {
    const auto waiting = weak.lock();
    if (waiting == nullptr) return;
    if (!found.ok()) return finish(*waiting, found.status());
    waiting->tensor = *std::move(found);
    start(*waiting);
  };
  when_found(state_, tenant, ref, resume, download);
}

void DirectCopies::start(Download& download) {
  const Status fits = check_range("a download", {download.offset, download.target.bytes.size()},
                                  download.tensor.info.type);
  if (!fits.ok()) return finish(download, fits);
  download.copying = true;
  state_.tallies[download.tenant].downloaded_bytes += download.target.bytes.size();
  const auto renew = [this, &download] {
    renew_lease_of(state_, download.tenant, download.ref);
    return OkStatus();
  };
  const CopyId id = download.entry->first;
  state_.scheduler->copy({id.client, id.tag, false, download.tensor.value, download.offset,
                          std::move(download.target), renew,
                          [this, &download](const Status& status) { copied(download, status); }});
}

void DirectCopies::copied(Download& download, const Status& status) {
  download.copying = false;
  // The bytes of a durable tensor that is loading are not verified until it is whole.
  const bool provisional = download.provisional && !download.tensor.info.durable;
  if (!status.ok() || provisional) return finish(download, status);
  const std::shared_ptr<Download> held = download.entry->second;
  const auto resume = [this, weak = std::weak_ptr(held)](const Status& written) {
    if (const auto waiting = weak.lock()) finish(*waiting, written);
  };
  when_written(download.tensor, resume, held);
}

void DirectCopies::finish(Download& download, const Status& status) {
  state_.loop.complete(std::move(download.done),
                       status.ok() ? StatusOr<TensorInfo>(download.tensor.info) : status);
  downloads_.erase(download.entry);
}

void DirectCopies::cancel(std::uint64_t client, std::optional<std::uint64_t> tag) {
  const Loop::Turn turn(state_.loop);
  const Status cancelled = error(reason::kCallCancelled, "the copy was cancelled");
  state_.scheduler->cancel_copies(client, tag, cancelled);
  const auto end = downloads_.upper_bound({client, tag.value_or(UINT64_MAX)});
  for (auto next = downloads_.lower_bound({client, tag.value_or(0)}); next != end;) {
    Download& download = *(next++)->second;
    if (!download.copying) finish(download, cancelled);
  }
}

}  // namespace telemat
