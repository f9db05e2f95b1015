/*
 * One build of one binary: its identity, symbols and unwind rules. A binary never changes once it
 * is made and is counted atomically, so any thread may use, keep or drop it without a lock.
 *
 * An "address" here is an ELF virtual address, as objdump shows it. For a binary that could not be
 * read it is a file offset, and for the kernel and its modules it is relative to their base.
 */
#pragma once

#include "profile/model.h"

struct binary;

/* Everything in it lives as long as the binary. */
struct binary_info {
	const char *path;
	const char *build_id; /* lower-case hex; "" if unknown */
	const struct load_segment *segments;
	size_t n_segments;
	uint32_t flags;   /* enum object_flags; OBJECT_FILE_OFFSETS means that it is unread */
	uint16_t machine; /* EM_*, or EM_NONE */
	bool is_64_bit;
};

/* A binary without tables. `build_id` is hex, "" or NULL. NULL if memory ran out. */
struct binary *binary_new_unread(const char *path, const char *build_id);

/* Both accept NULL. */
struct binary *binary_ref(struct binary *binary);
void binary_unref(struct binary *binary);
DEFINE_CLEANUP(struct binary, binary_unref)

const struct binary_info *binary_info(const struct binary *binary);

/*
 * The address of the code at a file offset; false if no segment holds it. An unread binary yields
 * the offset. Variables, .bss included, lie at the same distance from the code as in the process.
 */
bool binary_address(const struct binary *binary, uint64_t offset, uint64_t *ret);

struct symbol {
	const char *name;      /* raw, without a version; NULL if no symbol covers the address */
	uint64_t start;        /* of the symbol, else of the .eh_frame function, else the address */
	uint32_t unnamed_size; /* of the .eh_frame function that gave `start`, else 0 */
};

/* For a return address, pass the address before it. */
struct symbol binary_function(const struct binary *binary, uint64_t address);
struct symbol binary_variable(const struct binary *binary, uint64_t address);

/* The function that every one of these bytes belongs to; without a name if there is no such one. */
struct symbol binary_sole_function(const struct binary *binary, uint64_t start, uint32_t size);

/* The bytes of its tables. */
size_t binary_size(const struct binary *binary);

/*
 * Files are parsed in a confined copy of the running program. So the main() of every program that
 * makes a loader, tests included, starts with:
 *
 *	if (binary_helper_requested(argc, argv))
 *		binary_helper_main();
 */
bool binary_helper_requested(int argc, char **argv);
_Noreturn void binary_helper_main(void);
