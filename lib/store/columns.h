/* Records of any layout to planes of bytes and back. docs/storage.md gives the format. */
#pragma once

#include "base/array.h"
#include "base/cursor.h"
#include "profile/sort.h"
#include "store/sieve.h"

#define COLUMNS_MAX 64

/*
 * `first` is the id of the first record, or 0 for rows, which have none. Returns where in `out` the
 * planes start, each of which has a byte for each record.
 */
size_t columns_encode(const struct record_list *list, uint64_t first, struct buffer *out);

/*
 * Columns that the input lacks read as zero; those that the layout lacks are skipped. False if the
 * input is bad, or an id of some kind is not below `id_limits` for that kind.
 */
bool columns_decode(struct cursor *input, const struct layout *layout, uint64_t first,
		    const uint32_t id_limits[N_KINDS], void *records, size_t count);

/*
 * The same for rows, of which it keeps those with a wanted frame, and adds the others to `chaff`
 * unless that is NULL. `rows` has room for all. Returns how many it kept, or -EBADMSG.
 */
ssize_t columns_sift(struct cursor *input, const struct layout *layout,
		     const uint32_t id_limits[N_KINDS], const struct sieve *sieve,
		     struct chaff *chaff, void *rows, size_t count);
