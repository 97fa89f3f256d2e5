// A program to bundle. It prints what exercise.cjs returns, and whether require() gave the copy that import did.
import * as tensorwire from 'tensorwire';
import * as files from 'tensorwire/files';
import * as rpc from 'tensorwire/rpc';
import exercise from './exercise.cjs';
import { descriptors } from './model.mjs';
import required from './required.cjs';

void exercise({ tensorwire, rpc, files }, descriptors).then((result: object) => {
  console.log(JSON.stringify({ ...result, oneCopy: required.Tensor === tensorwire.Tensor }));
});
