/* One sample into the rows of a CPU's table. */
#pragma once

#include "collect/cpu-table.h"
#include "collect/trace.h"

/* Scratch memory, too large for a stack. */
struct folder;

struct folder *folder_new(void);
void folder_free(struct folder *folder);

/* Of the sample that was folded last. */
enum stack_end folder_stack_end(const struct folder *folder);

enum fold_result {
	FOLD_DONE,
	FOLD_OVERFLOWED, /* counted, but some of its detail was given up */
	FOLD_PENDING,    /* a binary is not loaded yet, and nothing was counted */
};

enum fold_result fold_sample(struct folder *folder, struct cpu_table *table, struct viewpoint *view,
			     const struct observation *observation, bool idle);

/*
 * Counts what is on its way, and forgets how addresses were located. It must come before a table is
 * read, and before a file or the kernel changes.
 */
void folder_forget(struct folder *folder);
