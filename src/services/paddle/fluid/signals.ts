// The names that mean something to Fluid's servers.
export const SEND_BARRIER = 'BATCH_BARRIER@RECV';
export const FETCH_BARRIER = 'FETCH_BARRIER@RECV';
export const COMPLETE = 'COMPLETE@RECV';
export const CHECKPOINT = 'SAVE@CHECKPOINTNOTIFY';
export const WITHOUT_BARRIER = '@WITHOUT_BARRIER@RECV';
