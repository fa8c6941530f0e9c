// One thread's share of a transfer over gRPC.
#pragma once

#include <condition_variable>
#include <list>

#include "client/src/network_route.h"
#include "client/src/stream.h"

namespace telemat::detail {

/// Less than this is not worth a connection of its own.
inline constexpr std::size_t kShortestStripeBytes = std::size_t{512} << 10;

/// What the lanes of one attempt share. Thread-safe.
class Convoy {
 public:
  Convoy(Cargo& load, const Connection& via) : cargo(load), connection(via) {}

  /// Winds the attempt down, with a final error.
  void fail(const Status& status);
  /// A stream of `lease`'s has ended badly. Unless another attempt could mend that, it is final.
  void note_failure(const Stream& stream, Lease& lease);
  /// Lets the bytes that are on their way up arrive, and breaks the downloads off: they may be
  /// waiting for rows that were lost.
  void wind_down() { winding_down_.request_stop(); }

  bool failed() const { return failed_; }
  std::stop_token winding_down() const { return winding_down_.get_token(); }
  /// Once the lanes have ended.
  StatusOr<Setback> outcome();

  Cargo& cargo;
  const Connection& connection;
  std::size_t senders = 0;
  std::size_t receivers = 0;
  bool downloads_wait = false;  ///< They start only when the uploads are whole.

 private:
  std::atomic<bool> failed_ = false;
  std::stop_source winding_down_;
  std::mutex mutex_;
  Status failure_;
  Setback setback_;
};

/// Counts the pieces of a caller's memory that gRPC holds, and outlasts them.
class Loans {
 public:
  Loans() = default;
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  grpc::ByteBuffer lend(const Connection::Message& head, std::span<const std::byte> bytes);

 private:
  static void take_back(void* self);

  std::mutex mutex_;
  std::condition_variable returned_;
  std::size_t count_ = 0;
};

/// Drives the streams of one connection: one for each upload that it has a hand in, and a download.
class Lane {
 public:
  Lane(Convoy& convoy, Link& link, bool sends, bool receives)
      : convoy_(convoy), link_(link), sends_(sends), receives_(receives) {}

  /// Returns when there is nothing left to take, or the convoy has stopped.
  void run();

 private:
  struct Sending {
    Sending(const Lane& lane, const Shipment::Upload& what);
    Stream stream;
    const Shipment::Upload* upload;
    bool closed = false;
    bool complete = false;  ///< The server's answer.
  };
  struct Receiving {
    Receiving(const Lane& lane, const Stripe& what);
    Stream stream;
    Stripe stripe;
    std::uint64_t received = 0;
    std::optional<Time> last_chunk{};
  };

  void send_more();
  void take_pieces();
  void on_upload_event(const Stream::Event& event);
  void receive_more();
  std::vector<Stripe> divide(const Stripe& whole) const;
  std::size_t download_chunk_bytes() const;
  void on_chunk(const grpc::ByteBuffer& frame);
  void on_download_end();

  Convoy& convoy_;
  Link& link_;
  bool sends_;
  bool receives_;
  Loans loans_;
  std::deque<Piece> pieces_;
  std::list<Sending> uploads_;
  const Sending* writing_ = nullptr;  ///< One write at a time keeps the pieces in order.
  std::size_t write_bytes_ = 0;
  Time write_start_;
  std::optional<Receiving> download_;
};

}  // namespace telemat::detail
