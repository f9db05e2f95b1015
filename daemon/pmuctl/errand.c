#include "errand.h"

#include <pthread.h>

#include "base/array.h"
#include "output.h"

struct errand {
	struct source *source;
	errand_fn run;
	void *userdata;
	bool running;
	pthread_t thread;

	/* The thread's, while it runs. */
	struct source *duplicate;
	struct buffer warnings; /* each with its NUL; they wait so that their order is fixed */
	int result;
	struct error error;
};

struct errand *errand_new(struct source *source, errand_fn run, void *userdata)
{
	struct errand *errand = must(malloc(sizeof(*errand)));

	*errand = (struct errand){ .source = source, .run = run, .userdata = userdata };
	return errand;
}

static void keep_warning(void *warnings, const char *message)
{
	buffer_append(warnings, message, strlen(message) + 1);
}

static void *run_thread(void *userdata)
{
	struct errand *errand = userdata;

	errand->result = errand->run(errand->userdata, errand->duplicate, &errand->error);
	return NULL;
}

void errand_start(struct errand *errand)
{
	struct notifier keeper = { keep_warning, &errand->warnings };

	errand->duplicate = source_duplicate(errand->source, &keeper);
	errand->running =
		errand->duplicate && pthread_create(&errand->thread, NULL, run_thread, errand) == 0;
}

int errand_finish(struct errand *errand, struct error *err)
{
	const struct buffer *warnings = &errand->warnings;

	if (!errand->running)
		return errand->run(errand->userdata, errand->source, err);
	pthread_join(errand->thread, NULL);
	errand->running = false;
	if (warnings->failed)
		return error_oom(err);
	for (size_t at = 0; at < warnings->size; at += strlen((char *)warnings->data + at) + 1)
		notify(source_notifier(errand->source), "%s", (char *)warnings->data + at);
	if (errand->result < 0)
		return error_set(err, errand->result, "%s", errand->error.message);
	return 0;
}

void errand_free(struct errand *errand)
{
	if (errand->running)
		pthread_join(errand->thread, NULL);
	source_closep(&errand->duplicate);
	buffer_deinit(&errand->warnings);
	free(errand);
}
