// Many queries. A thread block holds a group of them in shared memory, chooses their blocks, and
// then loads each block that any of them kept once. A second kernel picks the tokens.
#include <algorithm>

#include "hisa/cuda/choose.cuh"
#include "hisa/cuda/launch.cuh"
#include "hisa/cuda/means.cuh"
#include "hisa/cuda/tokens.cuh"

namespace piton::hisa::cuda {
namespace {

// While one warpgroup adds up heads, the others keep the tensor cores busy.
constexpr int kWarpgroups = 3;
constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
constexpr int kWarps = kThreads / 32;
constexpr int kMaxGroup = 32;  // lane i of each warp stands for query i
constexpr int64_t kWorkspaceBytes = int64_t{512} << 20;

constexpr int kChooserThreads = 256;
using BlockChooser = Best<1, 16, 8>;
using TokenChooser = Best<kChooserThreads / 32, 32, 11>;

template <class F>
constexpr int kTiles = F::kIsFp8 ? 2 : 1;

// The queries of one pair of launches, and their rows of the workspace.
struct Batch {
  int first;
  int count;
  int row_ranks;  // a row holds the blocks' ranks first, and then the candidates'
  Rank* ranks;
  int32_t* kept;
};

// 32 consecutive blocks of one query.
struct alignas(8) KeptWord {
  uint32_t bits;
  uint32_t earlier;  // how many it keeps before these
};

struct GroupPlan {
  int size;
  int words;
  int slabs_per_block;
  Divisor by_slabs_per_block;
};

template <class F>
struct GroupMemory {
  static int bytes(const Problem& problem, int size) {
    const int64_t most_blocks = std::min(problem.max_blocks, size * problem.request.top_m);
    return static_cast<int>(size * SharedQueries<F>::kBytesEach +
                            kWarps * sizeof(BlockChooser::Scratch) +
                            size * ceil_div(problem.max_blocks, 32) * sizeof(KeptWord) +
                            (1 + most_blocks) * sizeof(int));
  }

  PITON_DEVICE GroupMemory(char* shared, const GroupPlan& plan)
      : queries(shared, plan.size),
        scratch(reinterpret_cast<BlockChooser::Scratch*>(shared +
                                                         plan.size * SharedQueries<F>::kBytesEach)),
        table(reinterpret_cast<KeptWord*>(scratch + kWarps)),
        block_count(reinterpret_cast<int*>(table + plan.size * plan.words)),
        blocks(block_count + 1) {}

  SharedQueries<F> queries;
  BlockChooser::Scratch* scratch;
  KeptWord* table;  // [words, size]
  int* block_count;
  int* blocks;  // those that any query keeps
};

template <class Visit>
PITON_DEVICE void for_each_query(uint32_t queries, Visit visit) {
  while (queries != 0) {
    const int query = 31 - __clz(static_cast<int>(queries));
    queries ^= 1U << query;
    visit(query);
  }
}

// The queries of a group that belong to one sequence. `view` is blank in the other lanes.
template <class F>
struct Run {
  PITON_DEVICE void score_blocks() const {
    const bool ranks_them = ranks_blocks(problem, view);
    const uint32_t queries = __ballot_sync(kAllLanes, ranks_them);
    const int count = __reduce_max_sync(kAllLanes, ranks_them ? view.last_block - 1 : 0);
    for (int first = warp() / 4 * kMeansPerTile; first < count;
         first += kWarpgroups * kMeansPerTile) {
      const MeanTile<F> tile(
          MeanLoad<F>(problem.keys.means_of(sequence), problem.keys.depth, first + 1, count));
      const int own = first + MeanLoad<F>::own_mean();
      for_each_query(queries, [&](int query) {
        const Rank rank = tile.score(memory.queries, query, problem.request.heads);
        store_if(MeanLoad<F>::owns_mean() && own < count, ranks + (query * row_ranks + own), rank);
      });
    }
  }

  // One warp for each query.
  PITON_DEVICE void mark_kept_blocks() const {
    const int top_m = problem.request.top_m;
    for (int query = warp(); query < plan.size; query += kWarps) {
      const int last_block = __shfl_sync(kAllLanes, view.last_block, query);
      const int all_up_to = last_block < top_m ? last_block + 1 : 0;
      KeptWord* column = memory.table + query;
      for (int word = lane(); word < words; word += 32) {
        column[word * plan.size].bits = __funnelshift_lc(~0U, 0, max(all_up_to - 32 * word, 0));
      }
      __syncwarp();
      if (last_block < top_m) continue;
      choose_blocks<BlockChooser>(memory.scratch[warp()], ranks + query * row_ranks, top_m,
                                  last_block, lane() == 0, [&](int place, int block) {
                                    kept[query * top_m + place] = block;
                                    atomicOr(&column[block / 32 * plan.size].bits,
                                             1U << block % 32);
                                  });
    }
  }

  // One warp calls it.
  PITON_DEVICE void list_blocks() const {
    uint32_t earlier = 0;
    int count = 0;
#pragma unroll 4
    for (int word = 0; word < words; ++word) {
      KeptWord* entry = memory.table + word * plan.size + lane();
      const uint32_t bits = view.needs_scores ? entry->bits : 0;
      if (view.needs_scores) entry->earlier = earlier;
      earlier += __popc(bits);
      const uint32_t any = __reduce_or_sync(kAllLanes, bits);
      if ((any >> lane() & 1) != 0) {
        memory.blocks[count + __popc(any & ((1U << lane()) - 1))] = 32 * word + lane();
      }
      count += __popc(any);
    }
    if (lane() == 0) *memory.block_count = count;
  }

  PITON_DEVICE void score_tokens() const {
    using Load = SlabLoad<F, kTiles<F>>;
    const int block_size = problem.keys.block_size;
    const int slabs = uniform(*memory.block_count) * plan.slabs_per_block;
    const int last_token = __reduce_max_sync(kAllLanes, view.seen) - 1;
    const Sequence tokens(problem.keys, sequence);
    Rank* own_ranks = held(ranks + Load::own_token());

    Load load;
    int block = 0;
    int offset = 0;
    const auto start_load = [&](int slab) {
      if (slab >= slabs) return;
      const int entry = slab / plan.by_slabs_per_block;
      block = memory.blocks[entry];
      offset = (slab - entry * plan.slabs_per_block) * Load::kTokens;
      load.start(tokens, block * block_size + offset, last_token);
    };

    start_load(warp() / 4);
    for (int index = warp() / 4; index < slabs; index += kWarpgroups) {
      const Slab<F, kTiles<F>> slab(load, problem.keys);
      const KeptWord word =
          view.needs_scores ? memory.table[block / 32 * plan.size + lane()] : KeptWord{};
      const uint32_t bit = 1U << (block & 31);
      const uint32_t queries = __ballot_sync(kAllLanes, (word.bits & bit) != 0);
      const uint32_t slot = word.earlier + __popc(word.bits & (bit - 1));
      const uint32_t place = lane() * row_ranks + slot * block_size + offset;
      const bool stores = Load::owns_token() && offset + Load::own_token() < block_size;
      start_load(index + kWarpgroups);
      for_each_query(queries, [&](int query) {
        const uint32_t its_place = __shfl_sync(kAllLanes, place, query);
        const Rank rank = slab.score(memory.queries, query, problem.request.heads);
        store_if(stores, own_ranks + its_place, rank);
      });
    }
  }

  const Problem& problem;
  const GroupPlan& plan;
  const GroupMemory<F>& memory;
  Rank* ranks;
  int32_t* kept;
  int row_ranks;
  int sequence;
  int words;
  View view;
};

template <class F>
__global__ void __launch_bounds__(kThreads, 1)
    score_groups(const __grid_constant__ Problem problem, const __grid_constant__ Batch batch,
                 const __grid_constant__ GroupPlan plan) {
  extern __shared__ __align__(SharedQueries<F>::kAlignment) char shared[];
  const GroupMemory<F> memory(shared, plan);
  // Later queries tend to see more, and the longest jobs should start first.
  const int first = static_cast<int>(gridDim.x - 1 - blockIdx.x) * plan.size;
  const int count = min(plan.size, batch.count - first);
  follow_previous_kernel();

  constexpr View kBlank = {.last_block = -1};
  const View view = lane() < count ? problem.view_of(batch.first + first + lane()) : kBlank;
  uint32_t waiting = __ballot_sync(kAllLanes, view.needs_scores || view.chooses_blocks);
  if (waiting == 0) return;
  const float started =
      memory.queries.template start_load<kThreads>(problem.request, batch.first + first, count);
  memory.queries.template finish_load<kThreads>(problem.request, batch.first + first, count,
                                                started);

  while (waiting != 0) {
    const int sequence = __shfl_sync(kAllLanes, view.sequence, __ffs(waiting) - 1);
    const bool belongs = (waiting >> lane() & 1) != 0 && view.sequence == sequence;
    waiting &= ~__ballot_sync(kAllLanes, belongs);
    const Run<F> run = {
        .problem = problem,
        .plan = plan,
        .memory = memory,
        .ranks = batch.ranks + int64_t{first} * batch.row_ranks,
        .kept = batch.kept + int64_t{first} * problem.listed_blocks,
        .row_ranks = batch.row_ranks,
        .sequence = sequence,
        .words = __reduce_max_sync(kAllLanes, belongs ? view.last_block : 0) / 32 + 1,
        .view = belongs ? view : kBlank,
    };
    __syncthreads();
    run.score_blocks();
    __syncthreads();
    run.mark_kept_blocks();
    __syncthreads();
    if (warp() == 0) run.list_blocks();
    __syncthreads();
    run.score_tokens();
  }
}

__global__ void __launch_bounds__(kChooserThreads, 4)
    choose_rows(const __grid_constant__ Problem problem, const __grid_constant__ Batch batch) {
  __shared__ TokenChooser::Scratch scratch;
  extern __shared__ int32_t kept[];
  // The first rows were scored last, so they are still in L2.
  const int64_t row = blockIdx.x;
  const int query = batch.first + static_cast<int>(row);
  follow_previous_kernel();
  for (int i = threadIdx.x; i < problem.listed_blocks; i += kChooserThreads) {
    copy_word_async(kept + i, batch.kept + row * problem.listed_blocks + i);
  }
  const View view = problem.view_of(query);
  wait_for_copies();
  __syncthreads();
  choose_tokens<TokenChooser>(scratch, problem, query, view, batch.ranks + row * batch.row_ranks,
                              kept);
}

int row_ranks(const Problem& problem) {
  return std::max(problem.max_candidates, round_up(problem.max_blocks, 32));
}

int64_t row_bytes(const Problem& problem) {
  return row_ranks(problem) * sizeof(Rank) + problem.listed_blocks * sizeof(int32_t);
}

// Batches are of equal size, and as few as the workspace allows.
int batch_rows(const Problem& problem) {
  const int64_t count = problem.request.count;
  const int64_t most = std::max<int64_t>(kWorkspaceBytes / row_bytes(problem), 1);
  return static_cast<int>(ceil_div(count, ceil_div(count, most)));
}

// The largest groups that fit share the most loads; among those, all waves should be full.
template <class F>
GroupPlan plan_groups(const Problem& problem, int rows) {
  // Queries that keep all blocks share every load, and differ in work: small groups balance better.
  int most = problem.keeps_all_blocks ? 8 : kMaxGroup;
  while (most > 1 && GroupMemory<F>::bytes(problem, most) > kMaxSharedBytes) --most;
  const int each = ceil_div(rows, multiprocessors());
  const int slabs = ceil_div(problem.keys.block_size, SlabLoad<F, kTiles<F>>::kTokens);
  return {ceil_div(each, ceil_div(each, most)), ceil_div(problem.max_blocks, 32), slabs,
          Divisor(slabs)};
}

}  // namespace

int64_t prefill_workspace_bytes(const Problem& problem) {
  return batch_rows(problem) * row_bytes(problem);
}

void prefill(const Problem& problem, void* workspace, cudaStream_t stream) {
  const int rows = batch_rows(problem);
  Batch batch = {.row_ranks = row_ranks(problem), .ranks = static_cast<Rank*>(workspace)};
  batch.kept = reinterpret_cast<int32_t*>(batch.ranks + int64_t{rows} * batch.row_ranks);
  with_format(problem.request, [&]<class F>(F) {
    const GroupPlan plan = plan_groups<F>(problem, rows);
    const int shared_bytes = GroupMemory<F>::bytes(problem, plan.size);
    allow_shared_bytes(score_groups<F>, kMaxSharedBytes);
    allow_shared_bytes(choose_rows, kMaxSharedBytes - 1024 - sizeof(TokenChooser::Scratch));
    for (; batch.first < problem.request.count; batch.first += batch.count) {
      batch.count = std::min(rows, problem.request.count - batch.first);
      Launch(ceil_div(batch.count, plan.size), kThreads, shared_bytes, stream)(
          score_groups<F>, problem, batch, plan);
      Launch(batch.count, kChooserThreads, problem.listed_blocks * sizeof(int32_t), stream)(
          choose_rows, problem, batch);
    }
  });
}

}  // namespace piton::hisa::cuda
