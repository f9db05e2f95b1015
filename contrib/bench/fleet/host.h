/* A made-up host of a fleet. docs/fleet.md says what it runs. */
#pragma once

#include "profile/block.h"
#include "profile/dictionary.h"

/* A function that every service calls, and one that most stacks of one service pass through. */
#define COMMON_FUNCTION "malloc"
#define SERVICE_FUNCTION "service0_handle_request"

#define N_SERVICES 20

/* Set the first three, and zero the rest. */
struct simulated_host {
	uint32_t number;
	uint32_t stacks; /* distinct ones in a block */
	uint32_t sites;  /* rows in each table of the branch and memory streams; 0 without these */

	uint64_t random;
	struct dictionary dictionary;
	struct hashmap frames; /* of struct known_frame */
};

void simulated_host_init(struct simulated_host *host);
void simulated_host_deinit(struct simulated_host *host);

/* Fills an empty block that has its times, as a digest. */
int simulated_host_fill(struct simulated_host *host, struct block *block);
