// How long runs of one model take by their number of rows, for one shape of row, and the batch size
// that follows from that.
#pragma once

#include <cstdint>
#include <map>

namespace gpuyard::server {

// The least of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on that is at least `rows`. Where each new size
// must be planned, compiled or tuned, batches are filled up to these few.
int64_t PaddedRows(int64_t rows);

class BatchCosts {
 public:
  void Record(int64_t rows, double seconds);
  // A batch of this size did not fit in memory.
  void RecordTooLarge(int64_t rows);

  // Past the largest size that has run, it assumes that batching saves nothing more. It is 0 until
  // something has run.
  double Predict(int64_t rows) const;
  // The part of a run's time that does not grow with its rows, which is what batching saves.
  double FixedSeconds() const;
  // The most rows for a batch whose first call has that many.
  int64_t MostRows(int64_t first_rows) const;

 private:
  bool SavesNothing() const;

  std::map<int64_t, double> seconds_;  // By padded size.
  int64_t memory_rows_ = INT64_MAX;
  int64_t runs_ = 0;
};

}  // namespace gpuyard::server
