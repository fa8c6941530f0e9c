// What one call still has to send and to receive, whichever way the bytes go.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/src/shipment.h"
#include "client/src/upload_order.h"

namespace telemat::v1 {
class UploadHeader;
}

namespace telemat::detail {

/// Bytes of one upload.
struct Piece {
  const Shipment::Upload* upload = nullptr;
  ByteRange range{};
  std::uint64_t left_bytes = 0;  ///< Of that upload, that no one has taken yet.

  std::span<const std::byte> bytes() const {
    return upload->tensor.bytes.subspan(range.offset, range.size_bytes);
  }
  void describe_upload(v1::UploadHeader& header) const;
};

/// Bytes of one download: a range or, if `stride_bytes` is set, the first `run_bytes` of every
/// stride of it. An empty one stands for the server's word that the tensor is good.
struct Stripe {
  const Shipment::Download* download = nullptr;
  ByteRange range{};
  std::uint64_t run_bytes = 0;
  std::uint64_t stride_bytes = 0;
  bool is_share = false;  ///< It is one connection's part of a longer one.

  /// What is left of the run that has the stripe's next byte, once `received` have come.
  ByteRange run_after(std::uint64_t received) const;
};

/// How finely to cut a tensor.
struct Cut {
  std::size_t ways = 1;  ///< For a tensor that no job works on as it moves; otherwise it is more.
  std::size_t least_bytes = 0;
  std::size_t most_bytes = 0;  ///< This prevails.

  std::uint64_t piece_bytes(std::uint64_t size_bytes, bool streamed) const;
};

/// Thread-safe. Whoever carries bytes takes them from here, so they go roughly in order.
class Cargo {
 public:
  struct Options {
    /// A job works on the last group of uploads, and gives the downloads, row by row.
    bool streamed = false;
    /// The job is due once the uploads are whole, and not as soon as the last have been opened.
    bool job_waits = false;
  };

  /// The spans and `on_progress` must outlive this.
  Cargo(std::span<const Shipment::Upload> uploads, UploadGroups groups,
        std::span<const Shipment::Download> downloads, Options options,
        const std::function<void(const Progress&)>& on_progress);

  std::span<const Shipment::Upload> uploads() const { return uploads_; }
  std::span<const Shipment::Download> downloads() const {
    return downloads_held_ ? downloads_.first(0) : downloads_;
  }
  bool streamed() const { return options_.streamed; }

  /// The next rows of each upload of the current group. Empty if all have been taken.
  std::deque<Piece> take_pieces(const Cut& cut);
  /// Says that nothing can now keep a piece of this upload from reaching the server.
  void opened(const Shipment::Upload& upload);
  void sent(std::size_t size_bytes);
  void completed(const Shipment::Upload& upload);
  bool uploads_whole();
  /// Asks the server which of the pieces that were taken it lacks, so that they are taken again.
  /// Nothing may be in flight.
  Status survey(const Connection& connection, const std::stop_token& stop);
  /// Has the server discard the uploads that are not whole, if it can be reached soon. A job
  /// that waits for them then ends, and does not hold its memory until they time out.
  void abandon_uploads(const Connection& connection);

  /// The server waits only so long for an id to be opened, so the job and its downloads are not
  /// due until every upload has been. A piece that is only taken may yet wait behind another.
  bool job_due() const { return job_due_; }
  /// Returns false if it is stopped first.
  bool await_job_due(const std::stop_token& stop);

  /// The next stripe, which `divide` may first replace by several.
  std::optional<Stripe> take_stripe(
      const std::function<std::vector<Stripe>(const Stripe&)>& divide);
  /// Gives back a stripe that broke off once `received` of its bytes had come.
  void put_back(const Stripe& stripe, std::uint64_t received);
  void received(std::size_t size_bytes);
  /// While they are held, the cargo has no stripes. No one may be carrying it.
  void hold_downloads(bool hold) { downloads_held_ = hold; }

  /// Whether every upload is whole and no stripe is left to take.
  bool delivered();
  Progress progress();
  /// What has been received, and what the last survey found.
  std::uint64_t arrived_bytes();
  /// Reports that all has been moved.
  void finish();

 private:
  struct Outgoing {
    std::deque<ByteRange> missing;
    std::uint64_t left_bytes = 0;
    bool begun = false;
    bool opened = false;
    bool whole = false;
  };

  void make_job_due();
  void report();

  const std::span<const Shipment::Upload> uploads_;
  const UploadGroups groups_;
  const std::span<const Shipment::Download> downloads_;
  const Options options_;
  const std::function<void(const Progress&)>& on_progress_;

  std::mutex mutex_;
  std::vector<Outgoing> outgoing_;
  std::size_t group_ = 0;
  std::size_t opened_ = 0;
  std::size_t whole_ = 0;
  std::deque<Stripe> stripes_;
  bool downloads_held_ = false;
  std::atomic<bool> job_due_;
  std::condition_variable_any job_became_due_;

  std::mutex progress_mutex_;
  Progress progress_;
  std::uint64_t surveyed_bytes_ = 0;
  std::uint64_t most_sent_bytes_ = 0;
};

}  // namespace telemat::detail
