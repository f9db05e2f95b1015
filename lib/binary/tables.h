/*
 * A binary's symbols and unwind rules as one block of memory without pointers: what the helper
 * returns, the cache keeps and a struct binary searches. Private to this folder.
 *
 * Addresses are 32-bit distances from the header's `base`; what lies further off is left out.
 */
#pragma once

#include "base/array.h"
#include "binary/rule.h"

/* Raise it whenever the layout changes, or the same file would give other tables. */
#define TABLES_VERSION 5
#define TABLES_SIZE_MAX (512 * MIB)
#define BUILD_ID_MAX 64 /* bytes */
#define SEGMENTS_MAX 256

/* A row is the low bits of its first address, then its rule's position in units of 8 bytes. */
#define ROW_PAGE_BITS 12
#define ROW_RULE_BITS 20
#define ROW_RULE_MASK ((UINT32_C(1) << ROW_RULE_BITS) - 1)
#define ROW_NO_RULE ROW_RULE_MASK

enum table {
	TABLE_SEGMENTS,   /* struct load_segment */
	TABLE_FUNCTIONS,  /* struct table_symbol, by start */
	TABLE_VARIABLES,  /* struct table_symbol, by start */
	TABLE_NAMES,      /* strings, each with its NUL */
	TABLE_EXTENTS,    /* struct extent, by start: the functions of .eh_frame */
	TABLE_PAGES,      /* uint32_t: each page's first row, and after them the number of rows */
	TABLE_ROWS,       /* uint32_t, by address: a row holds until the next */
	TABLE_RULES,      /* struct rule, one after another */
	TABLE_DEBUG_LINK, /* the name in .gnu_debuglink, with its NUL; or empty */
	TABLE_COUNT,
};

struct extent {
	uint32_t start;
	uint32_t size;
};

struct table_symbol {
	struct extent extent;
	uint32_t name; /* offset in TABLE_NAMES */
};

struct tables_header {
	uint64_t checksum; /* of all that follows */
	uint64_t base;
	uint32_t version;
	uint32_t flags; /* enum object_flags */
	uint16_t machine;
	uint8_t is_64_bit;
	uint8_t saw_debug_file;
	char build_id[2 * BUILD_ID_MAX + 4];
	struct extent tables[TABLE_COUNT]; /* in bytes, from the header's start */
};

/* Owns a mapping. Starts zeroed. */
struct tables {
	const struct tables_header *header;
	size_t size;
	bool from_file;
};

void tables_deinit(struct tables *tables);

/* Lets go of the resident pages of tables that came from tables_map(); use brings them back. */
void tables_rest(const struct tables *tables);

/* Maps a file that nobody can change any more, and checks every byte. -EBADMSG if it is unsound. */
int tables_map(int fd, struct tables *ret);

static inline const void *tables_get(const struct tables *tables, enum table table,
				     size_t item_size, size_t *ret_count)
{
	*ret_count = tables->header->tables[table].size / item_size;
	return (const uint8_t *)tables->header + tables->header->tables[table].start;
}

/* How many of `count` items, which begin with a struct extent, start at or before `address`. */
size_t extents_rank(const void *items, size_t count, size_t item_size, uint64_t address);

static inline bool extent_holds(struct extent extent, uint64_t address)
{
	return address >= extent.start && address - extent.start < extent.size;
}

static inline uint64_t extent_end(struct extent extent)
{
	return (uint64_t)extent.start + extent.size;
}

/* Tables being written. Starts zeroed. */
struct draft {
	struct tables_header header;
	struct buffer tables[TABLE_COUNT];
};

void draft_deinit(struct draft *draft);
void draft_add_symbol(struct draft *draft, enum table table, struct extent extent, const char *name,
		      size_t length);

/* Takes the build id from ELF notes, if they hold one. */
bool draft_read_build_id(struct draft *draft, const void *notes, size_t size, size_t alignment);
void draft_set_build_id(struct draft *draft, const void *bytes, size_t size);
int draft_finish(const struct draft *draft, struct tables *ret);

/* Takes the tables over, unless it fails for lack of memory. */
struct binary *binary_new(const char *path, struct tables *tables);

/* Whether the caller's reference is the only one. */
bool binary_is_unshared(const struct binary *binary);
void binary_rest(const struct binary *binary);
