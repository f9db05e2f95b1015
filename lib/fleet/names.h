/*
 * The fleet's entries, as far as a question needs them, in a dictionary. An entry gets its id here
 * as soon as something refers to it, and its content with the next names_complete().
 */
#pragma once

#include "fleet/client.h"
#include "fleet/columns.h"
#include "profile/dictionary.h"

/* Since the epoch, both inclusive. */
struct days {
	int64_t first;
	int64_t last;
};

/* Appends a condition on the column `day`. */
void days_print(struct buffer *sql, struct days days);

struct name {
	uint64_t id;       /* in the fleet */
	uint32_t local;    /* in the dictionary; for a stack, 0 until it is complete */
	uint32_t function; /* of a frame, in the dictionary */
	uint64_t check;    /* another hash of its content; 0 until that has come */
};

struct names {
	struct fleet_client *client;
	struct dictionary dictionary;
	struct hashmap known[N_KINDS]; /* of struct name */
	uint32_t completed[N_KINDS];   /* how many of those have their content */
	struct days listed[N_KINDS];   /* for which all are known */
	uint64_t missing;              /* entries that the fleet lacks, or has two of */
};

void names_init(struct names *names, struct fleet_client *client);
void names_deinit(struct names *names);

/* The dictionary's id for one of the fleet's. For a stack it is a ticket for names_stack(). */
uint32_t names_refer(struct names *names, enum kind kind, uint64_t id);

/* Fetches whatever has been referred to. What the fleet lacks becomes "[missing]", or unknown. */
int names_complete(struct names *names, struct days days, struct error *err);

static inline uint32_t names_stack(const struct names *names, uint32_t ticket)
{
	const struct name *name =
		ticket != 0 ? hashmap_at(&names->known[KIND_STACK], ticket - 1) : NULL;

	return name ? name->local : 0;
}

/*
 * Makes all hosts, events, tasks or functions of those days known and complete. A function is a
 * frame with FRAME_ANYWHERE.
 */
int names_list(struct names *names, enum kind kind, struct days days, struct error *err);

/* Where the reading of stacks has got to: they come sorted, so most of one is in the one before. */
struct stack_path {
	struct path_step {
		uint64_t frame;
		uint32_t stack;
	} * steps;
	size_t depth;
	size_t capacity;
};

/* Reads an array of frames, and gives their stack in the dictionary. The caller frees `steps`. */
uint32_t names_read_stack(struct names *names, struct stack_path *path, struct cursor *row);

/* A stack of "[missing]" alone. */
uint32_t names_missing_stack(struct names *names);
