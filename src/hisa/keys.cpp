#include "hisa/keys.h"

#include <omp.h>

#include <vector>

namespace piton::hisa {

void pool(const Keys& keys, const Blocks& blocks, float* means, int64_t last_tokens, int threads) {
  struct Job {
    int64_t sequence;
    int64_t block;
  };
  std::vector<Job> jobs;
  for (int64_t sequence = 0; sequence < keys.sequences; ++sequence) {
    const int64_t length = keys.length(sequence);
    const int64_t first_stale = std::max<int64_t>(length - last_tokens, 0) / blocks.size;
    for (int64_t block = first_stale; block < length / blocks.size; ++block)
      jobs.push_back({sequence, block});
  }
  const Kernels& kernels = default_kernels();
  constexpr int64_t kFloatsPerLine = 16;
  // Each thread has a scratch row. The padding keeps two threads from sharing a cache line.
  const int64_t pitch = keys.depth + kFloatsPerLine;
  std::vector<float> rows(threads * pitch);
  const int64_t row_bytes = keys.depth * byte_size(keys.format);

#pragma omp parallel for num_threads(threads) schedule(static) if (jobs.size() > 1)
  for (const Job& job : jobs) {
    float* row = &rows[omp_get_thread_num() * pitch];
    float* mean = means + (blocks.first_row(keys, job.sequence) + job.block) * keys.depth;
    std::fill_n(mean, keys.depth, 0.0F);
    for (int64_t done = 0; done < blocks.size;) {
      const Run run = keys.run(job.sequence, job.block * blocks.size + done, blocks.size - done);
      for (int64_t i = 0; i < run.count; ++i) {
        kernels.widen(row, run.keys + i * row_bytes, keys.depth, keys.format);
        kernels.add_row(mean, row, run.scales == nullptr ? 1.0F : run.scales[i], keys.depth);
      }
      done += run.count;
    }
    for (int64_t d = 0; d < keys.depth; ++d) mean[d] /= static_cast<float>(blocks.size);
  }
}

}  // namespace piton::hisa
