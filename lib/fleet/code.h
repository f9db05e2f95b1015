/* The frames and stacks of some functions. Every scan of one question asks for the same. */
#pragma once

#include "fleet/names.h"

/* Starts zeroed. The buffers hold the fleet's ids. */
struct code {
	struct days days;
	struct buffer functions;
	struct buffer objects; /* of the functions; 0 for those without one */
	struct buffer frames;
	struct buffer stacks; /* and 0; empty until code_find_stacks() */

	/* For each stack, in RowBinary: those of its frames that are, call or are called by one. */
	bool has_neighbours;
	struct buffer neighbours;
	struct hashmap places; /* of struct neighbourhood */
	struct stack_path path;
};

void code_deinit(struct code *code);

/* Finds the frames of those functions, unless it has them. */
int code_find_frames(struct code *code, struct names *names, struct days days,
		     const struct buffer *functions, struct error *err);

int code_find_stacks(struct code *code, struct names *names, bool with_neighbours,
		     struct error *err);

/* One of those stacks with only the frames that `neighbours` has, in the dictionary. */
uint32_t code_neighbourhood(struct code *code, struct names *names, uint64_t stack);

/* A fleet_row_fn that appends a row's one id to a buffer. */
int read_id(void *ids, struct cursor *row, struct error *err);
