/* Sends the blocks of simulated hosts to a fleet, as `pmuctl push` would. */
#include <inttypes.h>

#include "base/parse.h"
#include "fleet/batch.h"
#include "fleet/columns.h"
#include "host.h"

#define USAGE "simulate-fleet URL FIRST_HOST HOSTS START BLOCKS BLOCKS_A_PUSH STACKS SITES"

struct simulation {
	uint64_t first_host;
	uint64_t hosts;
	uint64_t start; /* in seconds since the epoch */
	uint64_t blocks;
	uint64_t blocks_a_push;
	uint64_t stacks;
	uint64_t sites;
};

static int add_block(struct simulated_host *host, int64_t period, uint64_t index,
		     struct fleet_batch *batch, struct fleet_known *known, struct error *err)
{
	CLEANUP(block_deinit) struct block block;
	char labels[64];
	struct fleet_block sent = {
		.block = &block,
		.dictionary = &host->dictionary,
		.labels = labels,
		.period = period,
		.first_window = 30 * (int64_t)index,
		.windows = 30,
	};

	snprintf(labels, sizeof(labels), "service=service%" PRIu32 "\nzone=zone%" PRIu32,
		 host->number % N_SERVICES, host->number % 3);
	block_init(&block, BLOCK_ROWS_MAX);
	block.start = period;
	block.end = period + FLEET_PERIOD_USEC;
	if (simulated_host_fill(host, &block) < 0)
		return error_oom(err);
	return fleet_batch_add(batch, &sent, known, err);
}

static int run_host(const struct simulation *simulation, uint32_t number,
		    struct fleet_client *client, struct error *err)
{
	CLEANUP(simulated_host_deinit)
	struct simulated_host host = { .number = number,
				       .stacks = simulation->stacks,
				       .sites = simulation->sites };
	CLEANUP(fleet_known_deinit) struct fleet_known known = FLEET_KNOWN_EMPTY;
	CLEANUP(fleet_batch_deinit) struct fleet_batch batch = { 0 };
	int r = 0;

	simulated_host_init(&host);
	for (uint64_t i = 0; i < simulation->blocks && r >= 0; i++) {
		int64_t period =
			(int64_t)(simulation->start * USEC_PER_SEC + i * FLEET_PERIOD_USEC);

		if (batch.blocks == simulation->blocks_a_push ||
		    !fleet_batch_accepts(&batch, period))
			r = fleet_batch_send(&batch, client, err);
		if (r >= 0)
			r = add_block(&host, period, i, &batch, &known, err);
	}
	return r < 0 ? r : fleet_batch_send(&batch, client, err);
}

static int run(char **words, struct error *err)
{
	CLEANUP(fleet_client_freep) struct fleet_client *client = NULL;
	struct simulation simulation;
	uint64_t *const numbers[] = {
		&simulation.first_host, &simulation.hosts,         &simulation.start,
		&simulation.blocks,     &simulation.blocks_a_push, &simulation.stacks,
		&simulation.sites,
	};
	int r = fleet_client_new(&(struct fleet_address){ .url = words[0] }, &client, err);

	for (size_t i = 0; i < ARRAY_SIZE(numbers) && r >= 0; i++)
		r = parse_unsigned(words[i + 1], 0, UINT32_MAX, numbers[i], err);
	for (uint64_t i = 0; r >= 0 && i < simulation.hosts; i++)
		r = run_host(&simulation, simulation.first_host + i, client, err);
	if (r >= 0)
		printf("{\"bytes\": %" PRIu64 ", \"common\": \"" COMMON_FUNCTION
		       "\", \"own\": \"" SERVICE_FUNCTION "\"}\n",
		       fleet_client_bytes_sent(client));
	return r;
}

int main(int argc, char **argv)
{
	struct error err = { "Usage: " USAGE };

	if (argc == 9 && run(argv + 1, &err) >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "%s\n", err.message);
	return EXIT_FAILURE;
}
