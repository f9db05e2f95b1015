#include "binary/loader.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "binary/loading.h"

#define REQUESTS_MAX 16384

/* ---- For its threads ---- */

void loading_answer(struct loader *loader, struct job *job)
{
	job->is_answered = true;
	if (job->is_awaited) {
		pthread_cond_signal(&loader->answered);
		return;
	}
	TAILQ_INSERT_TAIL(&loader->answers, job, link);
	if (!loader->is_signalled)
		eventfd_write(loader->answer_fd, 1);
	loader->is_signalled = true;
}

void loading_give_up(struct loader *loader, struct job *job, uint64_t *counter)
{
	++*counter;
	loading_answer(loader, job);
}

void loading_leave(struct loader *loader)
{
	bool is_last = --loader->references == 0;

	pthread_mutex_unlock(&loader->lock);
	if (!is_last)
		return;
	pthread_mutex_destroy(&loader->lock);
	pthread_cond_destroy(&loader->wake_opener);
	pthread_cond_destroy(&loader->wake_parser);
	pthread_cond_destroy(&loader->answered);
	free(loader->debug_home);
	free(loader);
}

int loading_start_thread(void *(*run)(void *), void *userdata, const char *name, pthread_t *ret)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int r = pthread_create(ret, NULL, run, userdata);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r == 0)
		pthread_setname_np(*ret, name);
	return -r;
}

/* ---- The caller's side ---- */

static int start_threads(struct loader *loader)
{
	int r = 0;

	pthread_mutex_lock(&loader->lock);
	for (unsigned i = 0; r == 0 && i < OPENERS_READY; i++)
		r = loading_start_opener(loader);
	for (unsigned i = 0; r == 0 && i < ARRAY_SIZE(loader->threads); i++) {
		r = loading_start_thread(i < PARSERS ? loading_run_parser : loading_run_watchdog,
					 loader, i < PARSERS ? "pmud-parse" : "pmud-watch",
					 &loader->threads[i]);
		loader->n_threads += r == 0;
	}
	pthread_mutex_unlock(&loader->lock);
	return r;
}

int loader_new(const struct loader_options *options, struct loader **ret, struct error *err)
{
	struct error no_cache;
	CLEANUP(loader_freep) struct loader *loader = malloc(sizeof(*loader));
	const char *home = secure_getenv("HOME");
	int r;

	if (!loader)
		return error_oom(err);
	*loader = (struct loader){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake_opener = PTHREAD_COND_INITIALIZER,
		.wake_parser = PTHREAD_COND_INITIALIZER,
		.answered = PTHREAD_COND_INITIALIZER,
		.references = 1,
		.answer_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.watchdog_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
		.cache.directory = -1,
		.timeout_nsec = (options->open_timeout_usec ?: 2 * USEC_PER_SEC) * NSEC_PER_USEC,
		.known = hashmap_make(sizeof(struct known_key), sizeof(struct known), BINARIES_MAX),
	};
	TAILQ_INIT(&loader->to_open);
	TAILQ_INIT(&loader->answers);
	TAILQ_INIT(&loader->to_parse);
	if (loader->answer_fd < 0 || loader->stop_fd < 0 || loader->watchdog_fd < 0)
		return error_set(err, negative_errno(), "Cannot make an eventfd or a timer: %m");
	if (home && asprintf(&loader->debug_home, "%s/.debug", home) < 0) {
		loader->debug_home = NULL;
		return error_oom(err);
	}
	if (options->cache_directory &&
	    cache_open(options->cache_directory, options->cache_size ?: 256 * MIB, &loader->cache,
		       &no_cache) < 0)
		notify(options->notifier, "Binaries are read anew in each run. %s",
		       no_cache.message);
	r = start_threads(loader);
	if (r < 0)
		return error_set(err, r, "Cannot start a thread: %s", strerror(-r));
	*ret = TAKE_PTR(loader);
	return 0;
}

void loader_free(struct loader *loader)
{
	if (!loader)
		return;
	pthread_mutex_lock(&loader->lock);
	loader->is_stopping = true;
	for (size_t i = 0; i < OPENERS_MAX; i++)
		if (loader->openers[i].job)
			job_free(TAKE_PTR(loader->openers[i].job));
	pthread_cond_broadcast(&loader->wake_opener);
	pthread_cond_broadcast(&loader->wake_parser);
	eventfd_write(loader->stop_fd, 1);
	pthread_mutex_unlock(&loader->lock);
	for (unsigned i = 0; i < loader->n_threads; i++)
		pthread_join(loader->threads[i], NULL);

	pthread_mutex_lock(&loader->lock);
	HASHMAP_FOREACH(struct known, known, &loader->known) {
		binary_unref(known->binary);
		if (!known->parse)
			continue;
		jobs_free(&known->parse->waiting);
		closep(&known->parse->file.fd);
		free(known->parse);
	}
	hashmap_deinit(&loader->known);
	jobs_free(&loader->to_open);
	jobs_free(&loader->answers);
	closep(&loader->answer_fd);
	closep(&loader->stop_fd);
	closep(&loader->watchdog_fd);
	closep(&loader->cache.directory);
	loading_leave(loader);
}

int loader_submit(struct loader *loader, const struct loader_request *request, uint64_t cookie)
{
	bool is_full = loader->n_requests >= REQUESTS_MAX;
	struct job *job = is_full ? NULL : job_new(request);

	pthread_mutex_lock(&loader->lock);
	if (job) {
		job->cookie = cookie;
		loader->n_requests++;
		loading_queue_open(loader, job);
	} else {
		loader->stats.refused++;
	}
	pthread_mutex_unlock(&loader->lock);
	return job ? 0 : is_full ? -ENOBUFS : -ENOMEM;
}

int loader_fd(const struct loader *loader)
{
	return loader->answer_fd;
}

bool loader_take(struct loader *loader, struct loader_answer *ret)
{
	eventfd_t ignored;

	pthread_mutex_lock(&loader->lock);

	struct job *job = jobs_pop(&loader->answers);

	if (!job && loader->is_signalled) {
		eventfd_read(loader->answer_fd, &ignored);
		loader->is_signalled = false;
	}
	pthread_mutex_unlock(&loader->lock);
	if (!job)
		return false;
	loader->n_requests--;
	*ret = (struct loader_answer){ job->cookie, TAKE_PTR(job->answer), job->lasting };
	job->lasting.fd = -1;
	job_free(job);
	return true;
}

static void *run_closer(void *userdata)
{
	close((intptr_t)userdata);
	return NULL;
}

void loader_close(int fd)
{
	pthread_t thread;

	if (loading_start_thread(run_closer, (void *)(intptr_t)fd, "pmud-close", &thread) == 0)
		pthread_detach(thread);
	else
		close(fd);
}

int loader_load(struct loader *loader, const struct loader_request *request, struct binary **ret)
{
	struct job *job = job_new(request);

	if (!job)
		return -ENOMEM;
	job->is_awaited = true;
	pthread_mutex_lock(&loader->lock);
	loading_queue_open(loader, job);
	while (!job->is_answered)
		pthread_cond_wait(&loader->answered, &loader->lock);
	pthread_mutex_unlock(&loader->lock);
	*ret = TAKE_PTR(job->answer);
	job_free(job);
	return 0;
}

struct cache *loader_cache(struct loader *loader)
{
	return &loader->cache;
}

void loader_rest(struct loader *loader)
{
	pthread_mutex_lock(&loader->lock);
	HASHMAP_FOREACH(const struct known, known, &loader->known)
		if (known->binary)
			binary_rest(known->binary);
	pthread_mutex_unlock(&loader->lock);
}

struct loader_stats loader_stats(struct loader *loader)
{
	pthread_mutex_lock(&loader->lock);

	struct loader_stats stats = loader->stats;

	stats.binaries = loader->known.count;
	pthread_mutex_unlock(&loader->lock);
	return stats;
}
