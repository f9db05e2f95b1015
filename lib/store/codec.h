/*
 * Blocks, and chunks of a dictionary, to bytes and back. Both are a header and then one compressed
 * section for each table or kind. Checksums are seeded with the segment's id, so that a block can
 * never be read against another segment's names. Bad input is -EBADMSG.
 */
#pragma once

#include <zstd.h>

#include "base/array.h"
#include "profile/block.h"
#include "profile/dictionary.h"
#include "store/sieve.h"

#define CODEC_HEADER_MAX 1024
#define CODEC_SECTION_MAX (256 * MIB) /* before compression; encoding more is -EFBIG */

/* No section decodes to more than so many times its size: the encoder pads one that would. */
#define CODEC_EXPANSION_MAX 128

/*
 * A block has a section for each table, and then one for the samples of the branch and memory
 * streams. So all that call stacks need is at its start, and the rest can be cut off.
 */
#define SECTION_SIDE_SAMPLES N_TABLES
#define N_BLOCK_SECTIONS (N_TABLES + 1)
#define SECTIONS_OF_STACKS (1U << TABLE_TOTALS | 1U << TABLE_SAMPLES)

/* A block with an outline has two more. */
#define SECTION_FUNCTIONS N_BLOCK_SECTIONS
#define SECTION_CALLS (N_BLOCK_SECTIONS + 1)
#define SECTIONS_OF_OUTLINE (1U << SECTION_FUNCTIONS | 1U << SECTION_CALLS)

#define KIND_BIT(kind) (1U << (kind))

/* Reusable working memory. Starts zeroed. */
struct codec {
	ZSTD_CCtx *compressor;
	ZSTD_DCtx *decompressor;
	struct buffer plain;
	struct sieve *sieve; /* if set, the rows that are decoded go through it */
};

void codec_deinit(struct codec *codec);

int codec_encode_block(struct codec *codec, int64_t segment, const struct block *block,
		       const struct dictionary *dictionary, struct buffer *out);

/*
 * Encodes, of each kind, the entries from id `first[kind]` on. Returns the KIND_BIT()s of the
 * kinds that had any.
 */
int codec_encode_chunk(struct codec *codec, int64_t segment, const struct dictionary *dictionary,
		       const uint32_t first[N_KINDS], struct buffer *out);

/*
 * Given the first CODEC_HEADER_MAX bytes of a block or chunk, or all of a shorter one, tells how
 * many bytes from its start hold the sections whose bits are set.
 */
int codec_measure(int64_t segment, const void *data, size_t size, unsigned sections, size_t *ret);

/*
 * Fills an empty block from the sections whose bits are set; no other is looked at. On failure it
 * holds only a part. Rows, but the totals, and entries are appended: see hashmap_append().
 */
int codec_decode_block(struct codec *codec, int64_t segment, const void *data, size_t size,
		       unsigned sections, const struct dictionary *dictionary, struct block *block);

/* Adds the entries of those kinds. On failure, the ones added so far are still right. */
int codec_decode_chunk(struct codec *codec, int64_t segment, const void *data, size_t size,
		       unsigned kinds, struct dictionary *dictionary);

/* The kinds that a block with those tables can refer to, directly or not. */
unsigned codec_kinds_for(unsigned tables);
