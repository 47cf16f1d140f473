"""Every type of event that the released build can store, by kind of stream."""

VARIANTS = {
    "session": """
        created configured input_accepted turn_started context_changed user_said request_recorded
        retry_scheduled reasoning_dropped images_dropped replied tool_called tool_finished noticed
        kernel_loss_told interrupt_requested paused resumed turn_ended deleted disposed held
        host_call_started purged servers_chosen server_left servers_offered errand_accepted errand_cancelled
        errand_ended errands_abandoned question_asked question_answered question_closed toolbox_said
        terms_set files_read instructions_told call_placed call_cleared call_refused approval_asked
        approval_decided tool_granted plan_mode_told compaction_began compacted forked inherited rewound
        checkpointed files_saved scheduled ticked unscheduled born bound standing_changed parent_told
        cancelled child_spawned child_heard child_cancelled child_gone mail_read
    """,
    "kernel": """
        cell_accepted starting attached cell_sent cell_not_begun interrupt_sent cell_finished stopping ended
        reaped forgotten releasing release_deferred released abandoned purged asked ask_cancelled answered
        answer_taken confined saving saved save_failed inherited
    """,
    "mcp": """
        defined joined left wanted restarted dialing linked requested refused discovered connected
        page_listed list_changed listing_due call_accepted call_sent input_required call_finished
        call_recorded asked answered withdrawn disconnected reaped abandoned jobs_changed notified
        guest_leaving
    """,
    "gateway": """
        task_accepted task_started task_cancelled task_finished
    """,
}
