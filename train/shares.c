#include "train/shares.h"

share share_of(const ferry_ranks *ranks, int64_t rows) {
    int64_t index = ferry_ranks_index(ranks);
    int64_t count = ferry_ranks_count(ranks);
    int64_t own = rows / count + (index < rows % count);
    if (own == 0) {
        return (share){0, rows > 0, 0};
    }
    return (share){index * (rows / count) + (index < rows % count ? index : rows % count), own,
                   own};
}
